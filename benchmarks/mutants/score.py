"""Repairs one mutant, and asks the oracle about the result."""

import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gradrepair.model import GradrepairError, Options, Target
from gradrepair.repair import repair
from gradrepair.repair.result import Result
from gradrepair.run import Launcher
from gradrepair.source import display_diff

from .architectures import Files
from .draw import Mutant
from .oracle import Oracle, difference


@dataclass(frozen=True)
class Score:
    name: str
    group: str
    architecture: str
    description: str
    outcome: Literal["repaired", "missed", "wrong"]
    seconds: float
    detail: str = ""  # why it was missed or is wrong
    reading: str = ""  # that of the reference which it equals
    transforms: str = ""
    plain: bool = False  # no copy was added
    diff: str = ""


def score(mutant: Mutant, options: Options, server: Launcher, oracle: Oracle) -> Score:
    files, started = mutant.files(mutant.changes), time.monotonic()
    about = (mutant.name, mutant.group, mutant.architecture, mutant.description)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        lay_out(files, root)
        target = Target(("train.py",), root, root, sys.executable)
        try:
            with server.retarget(target, options) as launcher:
                result = repair(target, options, launcher=launcher)
        except GradrepairError as error:
            return Score(*about, "missed", time.monotonic() - started, f"{error.message}\n{error.output}")
        seconds, diff = time.monotonic() - started, display_diff(result.workspace)
        edited = {Path(path).name: content.decode() for path, content in result.workspace.changed().items()}
    if not result.proven:
        return Score(*about, "missed", seconds, _why_missed(result), diff=diff)

    trained = oracle.train(files | edited)
    candidates = [each.candidate for each in result.repairs if each.candidate]
    # It must equal the reading that it claims. With several edits, that is the least literal of their readings.
    claimed = {str(candidate.reading) for candidate in candidates}
    reading = min(claimed - {"as-written"}, default="as-written")
    if reading in mutant.references:
        detail = difference(trained, oracle.train(mutant.files(mutant.references[reading])))
    else:
        detail = f"the {reading} reading does not fit"
    return Score(
        *about,
        "wrong" if detail else "repaired",
        seconds,
        detail,
        reading,
        transforms=" ".join(candidate.transform for candidate in candidates),
        plain=_copies(files | edited) <= _copies(files),
        diff=diff,
    )


def lay_out(files: Files, root: Path) -> None:
    root.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (root / name).write_text(text, encoding="utf-8")


def _why_missed(result: Result) -> str:
    lines = [result.verdict.reason] if result.verdict else []
    for each in result.repairs:
        fault = each.fault
        lines.append(f"{fault.kind} ({', '.join(fault.readings)}) {fault.question or fault.advice}")
        lines += [f"  rejected {one.candidate.summary}: {one.verdict.reason}" for one in each.rejected]
    return "\n".join(lines) or "no fault was seen"


def _copies(files: Files) -> int:
    return sum(text.count("clone(") + text.count("copy(") for text in files.values())
