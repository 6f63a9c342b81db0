"""What a refused write to a trained leaf is for: an update of the leaf, or a value for this pass."""

from gradrepair.model.facts import ADDITIONS, Facts, is_activation

_DECAYS = (0.5, 1.0)  # a factor between these may shrink the parameter on purpose, or only this pass's value


def has_two_purposes(facts: Facts) -> bool:
    """Whether it could as well be the one as the other."""
    write = facts.leaf_write
    if write is None:
        return False
    if write.copy is None:
        computes = write.in_forward and (write.mixes_in_other_leaves or write.piles_up or write.masks_anew)
        return bool(computes or write.uses_gradient_with_graph or write.leaves_cut_off or write.variable_unknown)
    operation = facts.evidence.operation
    computes = write.mixes_in_other_leaves or write.masks_anew or operation in ADDITIONS
    computes = computes or is_activation(operation, facts.evidence.module)
    decays = any(_DECAYS[0] < factor < _DECAYS[1] for factor in write.copy.constant_factors)
    return decays or (write.copy.loss_also_reads_leaf and not computes)


def sign_of_a_value(facts: Facts) -> str:
    """What speaks against an update, if anything does."""
    write = facts.leaf_write
    if write is not None and write.leaves_cut_off:
        return f"under `no_grad`, {write.leaves_cut_off[0]} would get no gradient"
    if write is not None and write.uses_gradient_with_graph:
        return "it uses a gradient that was given a graph"
    return "each pass has another mask" if write is not None and write.masks_anew else ""
