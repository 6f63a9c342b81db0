"""The gradients when a gradient within the loss has a graph of its own, as forces and gradient penalties need."""

from collections.abc import Iterator
from dataclasses import replace

from gradrepair.analysis.constant_gradients import enters_loss, gradient_name, may_enter_loss
from gradrepair.diagnose.case import Case, Faults, Opinion, Possible
from gradrepair.model import Meaning, Reading
from gradrepair.probe.records import Setup

READING = Reading.CREATE_GRAPH

# It names no gradient, so that one answer serves all the derivatives of an equation.
_QUESTION = "The loss contains a gradient. Should it also train through that?"


def consider(case: Case) -> Iterator[Opinion]:
    fault, workspace = case.fault, case.workspace
    if not case.is_possible(Reading.AS_WRITTEN) or not may_enter_loss(fault, workspace):
        return
    name = gradient_name(fault, workspace)
    meaning = Meaning(READING, f"yes: take {name} with `create_graph=True`", sign=f"nothing detaches {name}")
    is_alike = case.trials.trains_as_written(meaning)
    if is_alike or (is_alike is None and not enters_loss(fault, workspace)):
        return
    is_needed = case.trials.term_needs_created_graph(meaning)
    evidence = f"without a graph of its own, {name} makes a term of the loss that trains nothing" if is_needed else ""
    constant = f"no, {name} is a constant: only keep the graph, with `retain_graph=True`"
    yield Possible(meaning, _QUESTION, evidence, as_written=constant)


def reference(setup: Setup, faults: Faults) -> Setup:
    keys = {key for case in faults.meant() if (use := case.facts.old_graph) for key in use.freeing_keys}
    return replace(setup, create_graph=tuple(sorted(keys)))
