"""Writes docs/transforms/ from the built-in transforms' docstrings and their fixtures."""

import ast
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGES = ROOT / "docs" / "transforms"
NOTICE = "<!-- Written by tools/generate_transform_pages.py. Edit the transform's docstring or its fixtures. -->"
INTRODUCTION = """\
A transform proposes edits for a fault, and an edit is kept only if its gradients are proven. `--transform NAME` tries
one transform alone. You can also [write your own](../writing-a-transform.md)."""


def pages() -> dict[str, str]:
    """The text of each page, by file name."""
    docstrings = {
        path.stem.replace("_", "-"): ast.get_docstring(ast.parse(path.read_text(encoding="utf-8"))) or ""
        for path in (ROOT / "transforms" / "gradrepair_transforms").glob("[!_]*/[!_]*.py")
    }
    ordered = sorted(docstrings.items())
    return {"README.md": _index(ordered), **{f"{name}.md": _page(name, docstring) for name, docstring in ordered}}


def _index(docstrings: list[tuple[str, str]]) -> str:
    rows = [f"| [{name}]({name}.md) | {_first_paragraph(docstring)} |" for name, docstring in docstrings]
    return _joined("# Transforms", INTRODUCTION, "\n".join(["| Transform | Edit |", "|---|---|", *rows]))


def _page(name: str, docstring: str) -> str:
    examples = [_example(path) for path in sorted((ROOT / "fixtures" / name).glob("*/repair.diff"))]
    return _joined(f"# {name}", docstring, *examples)


def _example(diff: Path) -> str:
    title = diff.parent.name.replace("-", " ")
    program = (diff.parent / "train.py").relative_to(ROOT).as_posix()
    repair = f"```diff\n{diff.read_text(encoding='utf-8')}```"
    return f"## Example: {title}\n\nThe proven repair of [{program}](../../{program}):\n\n{repair}"


def _first_paragraph(docstring: str) -> str:
    return " ".join(docstring.partition("\n\n")[0].split()).replace("|", "\\|")


def _joined(*blocks: str) -> str:
    return "\n\n".join([*blocks, NOTICE]) + "\n"


def main() -> None:
    wanted = pages()
    PAGES.mkdir(parents=True, exist_ok=True)
    for path in PAGES.glob("*.md"):
        if path.name not in wanted:
            path.unlink()
    for name, text in wanted.items():
        (PAGES / name).write_text(text, encoding="utf-8", newline="\n")
    print(f"wrote {len(wanted)} pages to {PAGES.relative_to(ROOT)}", file=sys.stderr)


if __name__ == "__main__":
    main()
