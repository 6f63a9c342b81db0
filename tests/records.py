"""The programs under fixtures/, and the form in which their results are recorded."""

from pathlib import Path

import gradrepair_transforms
from gradrepair.source import display_diff

FIXTURES = Path(__file__).parents[1] / "fixtures"
BUILT_IN = sorted(
    path.stem.replace("_", "-") for path in Path(gradrepair_transforms.__file__).parent.glob("[!_]*/[!_]*.py")
)
EXAMPLES = sorted(path.parent for name in BUILT_IN for path in (FIXTURES / name).glob("*/train.py"))


def sources(example):
    return {path.name: path.read_bytes() for path in sorted(example.glob("*.py"))}


def summary(result):
    lines = ["proven" if result.proven else "not repaired" if result.repairs else "no fault seen"]
    for repair in result.repairs:
        fault = repair.fault
        places = " ".join(str(site.line) if site else "-" for site in (fault.save, fault.write, fault.backward))
        reading = repair.candidate.reading if repair.candidate else "none"
        lines.append(
            f"{fault.kind}{' (silent)' * fault.silent}, lines {places}, iteration {fault.iteration}: {reading}"
        )
    changes = display_diff(result.workspace).splitlines()[2:]
    return "\n".join([*lines, *(line for line in changes if line.startswith(("+", "-")))]) + "\n"
