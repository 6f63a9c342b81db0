"""Reports what a walk met as the facts that a run would report, and has `diagnose` say what they mean."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gradrepair.diagnose import Case, Trials, UsersWord, fault_of, settle
from gradrepair.diagnose.meanings.recomputed import cancellation
from gradrepair.model import Evidence, Fault, Reading, SourceError
from gradrepair.model.facts import Facts, Family
from gradrepair.static._interpreter.graph import Hazard, Variable
from gradrepair.static._interpreter.state import Walk
from gradrepair.static._leaf_facts import leaf_facts
from gradrepair.static._old_graph import OldGraph
from gradrepair.static._order_facts import OrderFacts
from gradrepair.static._scopes import Named, Scopes
from gradrepair.static._sites import shown_place, site_of, stack_of, write_place
from gradrepair.static._timeline import Timeline


def family_of(hazard: Hazard) -> Family:
    if hazard.backward is None:
        return Family.VIEW if hazard.view else Family.LEAF
    return Family.ORDER if hazard.write is None or hazard.write.update else Family.OVERWRITE


def diagnosed(walk: Walk, hazard: Hazard, scopes: Mapping[int, Scopes], chosen: str | None = None) -> Fault:
    """The fault with its kind and readings, under the meaning named `chosen` if it has that.

    `scopes` has what the program's names stood for, by the tape's time.
    """
    facts = _common_facts(hazard, scopes)
    try:
        return _settled(facts, walk, hazard, scopes, chosen)
    except SourceError:  # a file that can be walked may still be too deep to analyse
        return replace(fault_of(facts), readings=())


def _settled(facts: Facts, walk: Walk, hazard: Hazard, scopes: Mapping[int, Scopes], chosen: str | None) -> Fault:
    trials = Trials()
    if facts.family is Family.LEAF:
        facts.leaf_write = leaf_facts(walk, hazard, facts.evidence)
        spares = facts.copied_write is not None
        facts.evidence = replace(facts.evidence, updates_leaf=bool(facts.leaf_write) and not spares, spares_leaf=spares)
    elif facts.family is Family.ORDER:
        old = OldGraph(walk.tape, hazard)
        trials = OrderFacts(old, [named for frame in scopes.get(old.backward.time, []) for named in frame])
        facts.old_graph, facts.evidence = trials.use(), Timeline(old, scopes).add_to(facts.evidence)
        facts.count = 2 if old.backward.repeats else 1
    fault = settle(Case(facts, fault_of(facts), walk.project.workspace, trials), UsersWord.of(chosen))
    if Reading.RECOMPUTED in fault.readings and cancellation(facts, trials.uncancelled_fraction):  # as in a proof
        return replace(fault, readings=tuple(reading for reading in fault.readings if reading != Reading.RECOMPUTED))
    return fault


def _common_facts(hazard: Hazard, scopes: Mapping[int, Scopes]) -> Facts:
    write, node, backward = hazard.write, hazard.node, hazard.backward
    evidence = Evidence(
        save_stack=stack_of(node.place if node else hazard.view),
        write_stack=stack_of(write_place(hazard)) or (site_of(shown_place(hazard)),),
        backward_stack=stack_of(backward.place) if backward and not backward.assumed else (),
        operation=write.operation if write else "",
        saved_by=_node_name(node.name) if node else "",
        module=write.layer if write else "",
        flag_stack=stack_of(write.flag_place) if write else (),
        save_aliases=_aliases(scopes.get(node.time, []), hazard.variable) if node and write else (),
        write_aliases=_aliases(scopes.get(write.time, []), hazard.variable) if write else (),
    )
    was_freed = node is not None and node.freed_by not in (None, backward)
    return Facts(
        family_of(hazard),
        evidence,
        save=evidence.save_stack,
        write=evidence.write_stack,
        backward=evidence.backward_stack,
        silent=bool(write and write.silent and not was_freed),
        by_inplace_flag=bool(write and write.flagged),
        loss_reads_detached_write=_reads_detached_write(hazard),
    )


def _reads_detached_write(hazard: Hazard) -> bool:
    write, changed = hazard.write, hazard.variable.node if hazard.variable else None
    if write is None or changed is None or not write.detached or changed.time > write.time:
        return False
    return any(node.time > write.time and changed in node.inputs for node in hazard.graph)


def _aliases(frames: Sequence[Sequence[Named]], variable: Variable | None) -> tuple[tuple[str, ...], ...]:
    """For each frame, the expressions that share the variable's memory."""

    def shares(named: Named) -> bool:
        return named.kind == "tensor" and variable is not None and variable.storage in named.storages

    return tuple(tuple(named.expression for named in frame if shares(named)) for frame in frames)


def _node_name(operation: str) -> str:
    """As autograd would roughly call it: `log_softmax` and `nn.LogSoftmax` give `LogSoftmaxBackward0`."""
    words = operation.removeprefix("nn.").partition(".")[0].split("_")
    return "".join(word[:1].upper() + word[1:] for word in words) + "Backward0" if operation else ""
