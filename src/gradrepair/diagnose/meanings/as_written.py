"""The gradients of the values that the forward pass really used. Every run has them unless told otherwise."""

from collections.abc import Iterator

from gradrepair.analysis.constant_gradients import enters_loss
from gradrepair.diagnose.case import Case, Faults, Opinion, Possible, RuledOut
from gradrepair.diagnose.classifier import is_reused
from gradrepair.model import Meaning, Reading
from gradrepair.model.facts import ADDITIONS, Facts, LeafWrite, is_activation
from gradrepair.probe.records import Setup

READING = Reading.AS_WRITTEN

_DECAYS = (0.5, 1.0)  # a factor between these may shrink the parameter on purpose, or only this pass's value


def consider(case: Case) -> Iterator[Opinion]:
    facts = case.facts
    if facts.old_graph is not None and (facts.remade or is_reused(facts.old_graph)):
        return
    if facts.leaf_write is not None and _has_two_purposes(facts.leaf_write, facts):
        yield RuledOut(
            READING,
            "no run can tell what this write is for. If the parameter should change, write under `torch.no_grad()`; "
            "if the value is for this pass alone, write into a `.clone()` of the parameter",
        )
    elif doubt := None if facts.outdated else _doubt(case):
        yield RuledOut(READING, doubt)
    else:
        yield Possible(Meaning(READING, "keep what the program computes now"))


def reference(setup: Setup, faults: Faults) -> Setup:
    return setup


def _has_two_purposes(write: LeafWrite, facts: Facts) -> bool:
    """Whether a write to a trained leaf could as well be an update as a value for this pass."""
    if write.copy is None:
        computes = write.in_forward and (write.mixes_in_other_leaves or write.piles_up or write.masks_anew)
        return bool(computes or write.uses_gradient_with_graph or write.leaves_cut_off or write.variable_unknown)
    operation = facts.evidence.operation
    computes = write.mixes_in_other_leaves or write.masks_anew or operation in ADDITIONS
    computes = computes or is_activation(operation, facts.evidence.module)
    decays = any(_DECAYS[0] < factor < _DECAYS[1] for factor in write.copy.constant_factors)
    return decays or (write.copy.loss_also_reads_leaf and not computes)


def _doubt(case: Case) -> str | None:
    """Why this reading needs the user's word: the program as written is hardly what anybody means."""
    if case.facts.old_graph is not None and case.facts.old_graph.freeing_trains_adversary:
        return (
            "the first backward also trains the network that the second is for, as a critic's loss must not train its "
            "generator. Detach the critic's input. If both losses are meant for it, `--reading as-written` keeps both"
        )
    if enters_loss(case.fault, case.workspace):
        return (
            "the first backward's gradient is part of the second's loss, but has no graph, so nothing is trained "
            "through it. Take it with `torch.autograd.grad(..., create_graph=True)`. If it is meant as a constant, "
            "`--reading as-written` only keeps the graph"
        )
    if case.facts.loss_reads_detached_write:
        return (
            "this writes through a detached alias into a value that the loss reads afterwards. Write into "
            "`.detach().clone()`. If the loss is meant to see the write, `--reading as-written` keeps that"
        )
    return None
