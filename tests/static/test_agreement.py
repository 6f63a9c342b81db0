"""`check` and `apply` share one classifier. The records under fixtures/programs say what `apply` makes of each."""

import re

import pytest

from gradrepair.analysis import torch_names
from gradrepair.source import Workspace
from gradrepair.static import check_file, fixes
from gradrepair.static._interpreter.pytorch.table import OPERATIONS
from records import FIXTURES

PROGRAMS = FIXTURES / "programs"
RECORDED = re.compile(r"^([\w-]+)(?: \(silent\))?, lines .*: ([\w-]+)$", re.MULTILINE)
# `apply` has a reading for these, and fails for a reason that only a run shows.
REFUSED_BY_A_RUN = {"not_repeatable"}


@pytest.mark.parametrize("name", sorted(path.stem for path in PROGRAMS.glob("*.txt")))
def test_check_names_the_kind_that_apply_names_and_offers_nothing_that_it_refuses(name):
    record = (PROGRAMS / f"{name}.txt").read_text()
    taken = RECORDED.findall(record)
    workspace = Workspace(PROGRAMS)
    findings = check_file(f"{name}.py", workspace)

    assert {finding.fault.kind for finding in findings} <= {kind for kind, _ in taken}
    for finding in findings:
        fault = finding.fault
        repairs = {reading for kind, reading in taken if kind == fault.kind} - {"none"}
        if repairs:
            assert not fault.readings or repairs & set(fault.readings)
        elif record.startswith("asks"):
            assert all(fix.meaning for fix in fixes(finding, workspace))
        elif name not in REFUSED_BY_A_RUN:
            assert fixes(finding, workspace) == []


def test_a_function_with_the_flag_is_an_inplace_module_to_both(project):
    program = """
        import torch
        w = torch.ones(2, requires_grad=True)
        torch.nn.functional.relu(w.exp(), inplace=True).sum().backward()
    """
    (repair,) = project.explain(program).repairs
    (finding,) = check_file("train.py", Workspace(project.root))
    assert repair.fault.kind == finding.fault.kind == "inplace-module"


def test_the_table_and_the_list_of_names_agree_on_views():
    """The table is observed in PyTorch, and the list is written by hand."""
    views = torch_names.WHOLE_VIEWS | torch_names.PARTIAL_VIEWS
    functions = {name: operation.returns for name, operation in OPERATIONS.items() if not name.startswith("nn.")}
    assert {name for name, returns in functions.items() if returns in ("view", "parts")} == views & functions.keys()
    assert {name for name, returns in functions.items() if returns == "parts"} == torch_names.SPLITS & functions.keys()
    reshapes = {name for name in functions if name.endswith("_") and functions.get(name[:-1]) == "view"}
    assert reshapes == torch_names.IN_PLACE_RESHAPES & functions.keys()


def test_the_table_and_the_list_of_names_agree_on_the_position_of_the_flag():
    flags = {name.removeprefix("nn."): op.flag for name, op in OPERATIONS.items() if op.flag is not None}
    assert flags.items() <= torch_names.FLAG_POSITIONS.items()
