"""`%gradrepair`, for notebooks that are not files: repairs the cells run so far, in a child process."""

import argparse
import gc
import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gradrepair.model import Device, GradrepairError, Reading
from gradrepair.report.text import notes_on, screen

__all__ = ["register"]

_NOTEBOOK = "session.ipynb"
_RESTART = (
    "this kernel still holds the memory of your own run. Restart it, run the cells again with a smaller batch, and "
    "then %gradrepair"
)


def register(shell: Any) -> None:
    def gradrepair(line: str) -> None:
        """Repair the in-place autograd error in the cells run so far. `%gradrepair --help` lists the options."""
        try:
            chosen = vars(_parser().parse_args(line.split()))
        except SystemExit:  # argparse has said why
            return
        history, ranges = shell.history_manager, " ".join(chosen.pop("cells"))
        inputs = history.get_range_by_str(ranges) if ranges else history.get_range()
        request: dict[str, Any] = {"cells": [(number, text) for _, number, text in inputs], "options": chosen}
        if ranges and not any(text for _, text in request["cells"]):
            print(f"error: no cell has the execution count {ranges}")
            return
        _free_gpu_cache()
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=json.dumps(request),
            capture_output=True,
            text=True,
            cwd=shell.starting_dir,  # any `%cd` is among the cells
        )
        answer = json.loads(child.stdout) if child.returncode == 0 else {"report": child.stderr, "cells": []}
        print(answer["report"])
        for text in answer["cells"]:
            shell.set_next_input(text)

    shell.register_magic_function(gradrepair)


def _free_gpu_cache() -> None:
    """Hand back the GPU memory that the kernel has reserved and no longer uses. The child builds a second model."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


def _parser() -> argparse.ArgumentParser:
    # argparse names these functions in its complaints.
    def cell_range(word: str) -> str:
        if not re.fullmatch(r"\d+(-\d+)?", word):
            raise ValueError
        return word

    def positive(word: str) -> float:
        if not 0 < float(word) < float("inf"):
            raise ValueError
        return float(word)

    def count(word: str) -> int:
        positive(word)
        return int(word)

    parser = argparse.ArgumentParser("%gradrepair", description="Repair the cells run so far, and prove the repair.")
    parser.add_argument("cells", nargs="*", type=cell_range, help="run only these, by execution count: 1-4 9")
    parser.add_argument("--steps", type=count, help="iterations to watch for a fault")
    parser.add_argument("--timeout", type=positive, help="seconds for each run")
    parser.add_argument("--device", type=Device, choices=list(Device))
    parser.add_argument("--reading", type=Reading, choices=list(Reading))
    for name, effect in (
        ("--allow-sending", "let trial runs upload, post and mail after training has begun"),
        ("--allow-weak-sandbox", "run even where the kernel cannot protect your files"),
    ):
        parser.add_argument(name, action="store_const", const=True, help=effect)
    return parser


def _notebook(cells: Sequence[tuple[int, str]]) -> bytes:
    """Each cell stands at its execution count. A session has its slips, so only the last one's error ends a run."""
    texts = dict(cells)
    code = [n for n, text in cells if any(line.strip()[:1] not in ("", "%", "!") for line in text.splitlines())]
    if not code:
        raise GradrepairError("no cell with code has been run yet")
    last = code[-1]
    notebook = []
    for number in range(1, last + 1):
        text = texts.get(number, "")
        failed_before = number != last and text == texts[last]
        metadata = {} if number == last else {"tags": ["raises-exception"]}
        source = [] if failed_before else text.splitlines(keepends=True)
        notebook.append({"cell_type": "code", "metadata": metadata, "source": source, "outputs": []})
    return json.dumps({"cells": notebook, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}, indent=1).encode()


def _repair(cells: Sequence[tuple[int, str]], chosen: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The report, and the text of each repaired cell if the repair is proven."""
    from gradrepair import config
    from gradrepair.repair import repair
    from gradrepair.report.terminal import apply_report
    from gradrepair.run import Launcher
    from gradrepair.source import Workspace, display_diff, read_cells

    here = Path.cwd().resolve()
    settings, path, content = config.load(here), str(here / _NOTEBOOK), _notebook(cells)
    kinds: dict[str, Any] = {"device": Device, "reading": Reading, "steps": int, "timeout": float}
    kinds |= {"allow_sending": bool, "allow_weak_sandbox": bool}
    options = replace(
        settings.options, **{key: kinds[key](value) for key, value in chosen.items() if value is not None}
    )
    target = replace(settings.target([_NOTEBOOK], here), python=sys.executable)
    with Launcher(target, options, unsaved=True) as launcher:
        try:
            result = repair(target, options, workspace=Workspace(target.root, {path: content}), launcher=launcher)
        except GradrepairError as error:
            if launcher.ran_out_of_memory:
                error.add_note(_RESTART)
            raise
    if launcher.ran_out_of_memory:
        result = replace(result, notes=(*result.notes, _RESTART))
    changed = result.workspace.changed()
    parts = [apply_report(result).plain, display_diff(result.workspace).rstrip()]
    if not result.proven:
        return "\n\n".join(filter(None, [*parts, "this patch is unproven" if changed else ""])), []
    repaired = sorted(set(read_cells(changed.get(path, content))) - set(read_cells(content)))
    parts += [f"cell {number}, repaired:\n\n{text}" for number, text in repaired]
    if changed.keys() - {path}:
        parts.append("no file was written: make the edits to files yourself, and restart the kernel")
    return "\n\n".join(parts), [text for _, text in repaired]


def _main() -> None:
    request = json.load(sys.stdin)
    try:
        report, cells = _repair(request["cells"], request["options"])
    except GradrepairError as error:
        notes = (f"note: {note}" for note in notes_on(error))
        lines = (screen(error.output), f"error: {error.message}", *notes, error.hint and f"help: {error.hint}")
        report, cells = "\n".join(filter(None, lines)), []
    json.dump({"report": report, "cells": cells}, sys.stdout)


if __name__ == "__main__":
    _main()
