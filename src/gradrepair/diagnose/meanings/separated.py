"""The gradients when a write goes into a copy, so that no other name for the tensor sees it."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from gradrepair.analysis.shared_writes import SharedWrite
from gradrepair.diagnose.case import Case, Faults, Opinion, Possible, RuledOut
from gradrepair.diagnose.meanings._leaf_purpose import has_two_purposes, sign_of_a_value
from gradrepair.model import Meaning, Reading
from gradrepair.model.facts import Facts, Family
from gradrepair.probe.records import Restart, Setup

READING = Reading.SEPARATED


def consider(case: Case) -> Iterator[Opinion]:
    if has_two_purposes(case.facts):
        yield _of_a_trained_leaf(case)
    elif case.facts.family is Family.OVERWRITE and not case.facts.silent:
        yield from _of_a_saved_tensor(case)


def _of_a_trained_leaf(case: Case) -> Possible:
    shared = SharedWrite.of(case.fault, case.workspace)
    write = f"`{_spelled(shared)}`" if shared else "this write"
    return Possible(
        Meaning(READING, "no, the value is for this pass: write into a copy", sign_of_a_value(case.facts)),
        f"Should {write} change the trained tensor for good?",
        as_written="yes, it is an update: write under `torch.no_grad()`",
    )


def _of_a_saved_tensor(case: Case) -> Iterator[Opinion]:
    facts = case.facts
    shared = SharedWrite.of(case.fault, case.workspace)
    if shared is None or not shared.can_be_separated or not (shared.gives_result or _has_other_names(facts)):
        return
    if purpose := shared.sole_purpose():
        yield RuledOut(READING, purpose)
        return
    is_detached = bool(facts.loss_reads_detached_write)
    if not (case.fault.observed or is_detached or shared.gives_result):
        return  # only a run could tell whether the two train differently
    reader = shared.other_reader()
    if reader is None and not is_detached:
        return
    meaning = Meaning(
        READING,
        "no: write into a copy, which no other name sees",
        sign="the write goes through `.detach()`, and the loss reads the tensor afterwards" if is_detached else "",
    )
    read = reader.node if reader and isinstance(reader.node, ast.Name) else None
    is_alike = case.trials.trains_as_written(meaning)
    if is_alike is None:
        is_alike = not is_detached and not (read and read.id == shared.name)
    if not is_alike:
        other = f"`{read.id}`" if read else "the tensor by another name"
        question = f"`{_spelled(shared)}` writes in place. Should the code that reads {other} afterwards see that?"
        yield Possible(meaning, question, as_written="yes: keep the write's effect")


def reference(setup: Setup, faults: Faults) -> Setup:
    keys, restarts, of_leaves = set(), set(), set()
    for case in faults.meant():
        shared = SharedWrite.of(case.fault, case.workspace)
        if case.facts.leaf_write:
            of_leaves.add(case.facts.write_key)
        elif shared and shared.variable:
            site = shared.write.unit.site(shared.write.statement)
            restarts.add(Restart(site.code_name, site.line, site.end_line, cloned=shared.variable))
        else:
            keys.add(case.facts.write_key)
    return replace(
        setup,
        separate=tuple(sorted(keys)),
        onto_copy=tuple(sorted(of_leaves)),
        restarts=(*setup.restarts, *sorted(restarts)),
        trace_during_loading=setup.trace_during_loading or bool(restarts),
    )


def _has_other_names(facts: Facts) -> bool:
    return bool(facts.loss_reads_detached_write) or sum(map(len, facts.evidence.write_aliases)) > 1


def _spelled(shared: SharedWrite) -> str:
    return ast.unparse(shared.write.node)
