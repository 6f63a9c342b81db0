"""A name that begins with an underscore belongs to its own package, and to the packages within it."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def private_imports(package, code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            paths = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            paths = [[*start, *filter(None, (node.module or "").split(".")), alias.name] for alias in node.names]
        else:
            continue
        for path in paths:
            private = (index for index, word in enumerate(path) if word.startswith("_") and not word.endswith("__"))
            if path[0].startswith("gradrepair") and any(path[:index] != package[:index] for index in private):
                yield ".".join(path)


@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("from gradrepair.source._unit import Unit", ["gradrepair.source._unit.Unit"]),
        ("from ..source import _unit", ["gradrepair.source._unit"]),
        ("from gradrepair.cli._job import _helper", ["gradrepair.cli._job._helper"]),
        ("from gradrepair.cli._job import run\nfrom gradrepair import __version__", []),
    ],
)
def test_what_counts_as_private(code, found):
    assert list(private_imports(["gradrepair", "cli"], code)) == found


def test_no_package_imports_a_private_name_of_another():
    found = [
        f"{path.relative_to(ROOT)} imports {name}"
        for top in (ROOT / "src", ROOT / "transforms")
        for path in top.rglob("*.py")
        for name in private_imports(list(path.relative_to(top).parts[:-1]), path.read_text(encoding="utf-8"))
    ]
    assert found == []
