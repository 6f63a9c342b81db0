"""Faults that the source shows and no run has met: go on until they are reached, or else mend them unseen."""

import ast
from dataclasses import replace

from gradrepair.analysis.access import Function, Loop
from gradrepair.analysis.project import project_of
from gradrepair.analysis.reach import is_fixed_for_a_run
from gradrepair.model import Evidence, Fault, Options, Repair
from gradrepair.repair._search import Solution, as_unedited
from gradrepair.repair._source_faults import SourceFaults
from gradrepair.source import Workspace
from gradrepair.verify.diagnosis import Diagnosis
from gradrepair.verify.proof import prove

# What is spent on reaching such a fault. See `Trace.effort`.
_MOST_ITERATIONS = 4000
_MOST_EFFORT = 4.0

_ADVICE = (
    "Mend it by hand, or apply again with settings that get there. "
    "If it can never happen, put `# gradrepair: ignore` on the line"
)


def iteration_of_next_fault(diagnosis: Diagnosis, patched: Workspace, source: SourceFaults) -> int | None:
    """Run the patched program on, for as long as that is affordable. None if it meets no fault."""
    run = diagnosis.run(patched)
    is_spent = run.iterations >= _MOST_ITERATIONS or any(trace.effort >= _MOST_EFFORT for trace in run.traces)
    if run.finished or run.error or is_spent or len(run.traces) != 1:
        return None
    if all(_needs_other_options(finding.fault, patched) for finding in source.left_in(patched)):
        return None
    farther = diagnosis.runs.anew(patched, steps=_MOST_ITERATIONS, most_effort=_MOST_EFFORT)
    iterations = (
        facts.iteration for facts in farther.get(patched, diagnosis.plain).faults if not facts.bypasses_autograd
    )
    return min((iteration for iteration in iterations if iteration > run.iterations), default=None)


def mended_unseen(
    diagnosis: Diagnosis, solution: Solution, source: SourceFaults, options: Options
) -> tuple[Solution, tuple[Repair, ...]]:
    """The solution with each fix that the source shows to be safe, and all such faults, with a fix or without."""
    if not source.left_in(solution.workspace):
        return solution, ()
    from gradrepair.static import best_fix  # slow to import

    mended: list[Repair] = []
    workspace, tried = solution.workspace, set[Fault]()
    while finding := next((f for f in source.left_in(workspace) if _shown(f.fault, workspace) not in tried), None):
        tried.add(fault := _shown(finding.fault, workspace))
        fix = best_fix(finding, workspace, unsafe=False, may_edit=workspace.editable)
        if fix and fix.safe and fix.candidate.transform in (options.transforms or [fix.candidate.transform]):
            mended.append(Repair(fault, fix.candidate))
            workspace = workspace.apply(fix.candidate.edits)
    if mended:
        readings = {repair.candidate.reading for repair in (*solution.repairs, *mended) if repair.candidate}
        verdict = prove(diagnosis, workspace, readings, [repair.fault for repair in mended])
        if verdict.proven and not source.brought_by(workspace):
            solution = replace(solution, workspace=workspace, verdict=verdict)
        else:
            mended = []
    left = (_shown(finding.fault, solution.workspace) for finding in source.left_in(solution.workspace))
    return solution, (*mended, *(Repair(_advised(fault, solution.workspace.unedited())) for fault in left))


def _needs_other_options(fault: Fault, workspace: Workspace) -> bool:
    """The innermost `if` on the way to the fault decides alike all through a run, so going on would not meet it."""
    project = project_of(workspace, [fault])
    for node in reversed(project.nodes_at(fault.evidence.write_stack)):
        if branch := next((outer for outer in project.ancestors(node) if isinstance(outer, ast.If)), None):
            in_a_loop = any(isinstance(outer, Loop | Function) for outer in project.ancestors(branch))
            return in_a_loop and is_fixed_for_a_run(project, branch.test)
    return False


def _advised(fault: Fault, original: Workspace) -> Fault:
    """Names the function, as the same lines often stand in several classes."""
    site = fault.write if fault.write and original.editable(fault.write.path) else None
    statement = site and original.unit(site).statement_at(site)
    around = original.unit(site).ancestors(statement) if site and statement else ()
    names = [outer.name for outer in around if isinstance(outer, Function | ast.ClassDef)]
    where = f"This is in `{'.'.join(reversed(names))}`. " if names else ""
    return replace(fault, advice=where + (fault.advice or _ADVICE))


def _shown(fault: Fault, workspace: Workspace) -> Fault:
    """With its places in the unedited source, and without the evidence, whose places are not."""
    evidence = Evidence(operation=fault.evidence.operation, module=fault.evidence.module)
    return replace(as_unedited(fault, workspace), evidence=evidence)
