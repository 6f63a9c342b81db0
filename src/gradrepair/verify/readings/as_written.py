"""The gradients of the values that the forward pass really used. Every run has them unless told otherwise."""

from gradrepair.analysis.constant_gradients import enters_loss
from gradrepair.source import Workspace
from gradrepair.verify.observed import Observed


def objection(observed: Observed) -> str | None:
    record = observed.record
    if record.get("unclear") or record.get("severs") or (record.get("read_beside") and not record["sure"]):
        return (
            "no run can tell what this write is for. If the parameter should change, write under `torch.no_grad()`; "
            "if the value is for this pass alone, write into a `.clone()` of the parameter"
        )
    if observed.is_order and (record["reused"] or record["carried"]):
        return "one forward pass feeds several steps"
    return None


def doubt(observed: Observed, workspace: Workspace) -> str | None:
    """Why this reading needs the user's word: the program as written is hardly what anybody means."""
    record = observed.record
    if observed.is_order and record["adversary"] and not record["stale"]:
        return (
            "the first backward also trains the network that the second is for, as a critic's loss must not train its "
            "generator. Detach the critic's input. If both losses are meant for it, `--reading as-written` keeps both"
        )
    if enters_loss(observed.fault, workspace):
        return (
            "the first backward's gradient is part of the second's loss, but has no graph, so nothing is trained "
            "through it. Take it with `torch.autograd.grad(..., create_graph=True)`. If it is meant as a constant, "
            "`--reading as-written` only keeps the graph"
        )
    if record.get("detached_write"):
        return (
            "this writes through a detached alias into a value that the loss reads afterwards. Write into "
            "`.detach().clone()`. If the loss is meant to see the write, `--reading as-written` keeps that"
        )
    return None
