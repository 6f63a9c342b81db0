"""The gradients of the values that the forward pass really used. Every run has them unless told otherwise."""

from collections.abc import Iterator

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
