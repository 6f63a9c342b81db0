"""Which writes draw the question whether other names should see them."""

from dataclasses import dataclass
from textwrap import dedent

import pytest

from gradrepair.diagnose import Case, Trials, fault_of, settle
from gradrepair.model import Evidence, Site
from gradrepair.model.facts import Facts, Family
from gradrepair.source import Workspace


@dataclass
class Counted(Trials):
    is_alike: bool
    runs: int = 0

    def trains_as_written(self, meaning):
        self.runs += 1
        return self.is_alike


@pytest.fixture
def settled(tmp_path):
    """The fault of the line marked `# write` in the body of a function, with the number of trial runs that it took."""

    def settle_write(body, aliases=("a", "b"), is_alike=False):
        lines = ["def f(x):", "    a = x.tanh()", *(f"    {line}" for line in dedent(body).strip().splitlines())]
        path = tmp_path.resolve() / "train.py"
        path.write_text("\n".join(lines) + "\n")
        site = Site(str(path), next(number for number, line in enumerate(lines, 1) if line.endswith("# write")))
        evidence = Evidence(write_stack=(site,), write_aliases=(aliases,))
        facts, trials = Facts(Family.OVERWRITE, evidence, write=(site,), iteration=1), Counted(is_alike)
        return settle(Case(facts, fault_of(facts), Workspace(path.parent), trials)), trials.runs

    return settle_write


@pytest.mark.parametrize(
    "body",
    [
        "b = a\nb += 1  # write\nreturn a * b",
        "b = a\nb += 1  # write\nb *= 2\nreturn a * b",
        "b = a[:, :2]\nb[0] = 0  # write\nreturn a, b",
        "b = a.relu_()  # write\nreturn a + b",
    ],
)
def test_it_asks_where_both_names_are_used_and_training_differs(settled, body):
    fault, _ = settled(body)
    assert fault.question
    assert [meaning.name for meaning in fault.meanings] == ["as-written", "separated"]

    fault, _ = settled(body, is_alike=True)
    assert [meaning.name for meaning in fault.meanings] == ["as-written"]


@pytest.mark.parametrize(
    ("body", "aliases"),
    [
        pytest.param("a += 1  # write\nreturn a", ("a",), id="plain"),
        pytest.param("b = a\nb += 1  # write\nreturn b", ("a", "b"), id="the other name is done with"),
        pytest.param("b = a[0]\nb += 1  # write\nb *= 2\nreturn a, b.shape", ("a", "b"), id="no other purpose"),
        pytest.param("b = a[0]\nfor i in range(2):\n    a[i] = b  # write\nreturn a, b", ("a", "b"), id="a buffer"),
        pytest.param("if x.taps:\n    x.taps.append(a)\na += 1  # write\nreturn a", ("a",), id="an unreached alias"),
    ],
)
def test_other_writes_cost_neither_a_question_nor_a_run(settled, body, aliases):
    fault, runs = settled(body, aliases)

    assert (fault.readings, runs) == (("as-written",), 0)
