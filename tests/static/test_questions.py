"""A finding whose question is open has a fix for each meaning, and `check` takes none of them."""

from gradrepair.report.findings import finding_item
from gradrepair.static import check_file, fix_all, fixes
from records import FIXTURES

PROGRAM = (FIXTURES / "programs/centre_computed_once.py").read_bytes()


def test_each_meaning_has_a_fix_that_is_never_safe(workspace_of):
    workspace = workspace_of({"train.py": PROGRAM})
    (finding,) = check_file("train.py", workspace)
    found = [(fix.meaning.name, fix.candidate.reading, fix.safe) for fix in fixes(finding, workspace)]
    assert found == [("held-constant", "held-constant", False), ("recomputed", "recomputed", False)]


def test_even_unsafe_fixes_pick_no_answer_and_the_report_has_the_question(workspace_of, root):
    workspace = workspace_of({"train.py": PROGRAM})
    assert not fix_all("train.py", workspace, unsafe=True).changed()
    (finding,) = check_file("train.py", workspace)
    question, keep, anew, _ = finding_item(finding, None, workspace, root).notes
    assert question.endswith("?")
    assert (keep.split()[0], anew.split()[0]) == ("[held-constant]", "[recomputed]")
