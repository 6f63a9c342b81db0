"""The first run: is there a job to do, and can it be done?"""

from gradrepair.analysis.torch_names import IN_PLACE_RESHAPES
from gradrepair.model import GradrepairError, Target
from gradrepair.run._outcome import PROBE_NEVER_LOADED
from gradrepair.verify.trace import Run


def check_usable(run: Run, target: Target) -> None:
    """Raise unless the run either met a fault and got past it, or trained without failing."""
    faults = [fault for trace in run.traces for fault in trace.faults]
    backwards = any(trace.backwards for trace in run.traces)
    if run.error.startswith(PROBE_NEVER_LOADED):
        raise GradrepairError(run.error, output=run.output)
    if run.error and not faults:
        raise GradrepairError(f"the program fails for another reason: {_headline(run.error)}", output=run.output)
    if run.error:
        went_on = run.iterations > max(fault.iteration for fault in faults)
        program = next((word for word in target.command if "=" not in word), "")
        is_notebook = program.endswith(".ipynb")  # its later cells do not matter
        if not backwards or not (went_on or is_notebook):
            raise GradrepairError(
                f"just after its in-place fault, the program fails for another reason: {_headline(run.error)}",
                output=run.output,
                hint="mend that first: a repair is proven by training for some iterations past the fault",
            )
    if not backwards:
        raise GradrepairError(
            "the program ended without running a backward pass",
            output=run.output,
            hint="give the command that trains, with its arguments, after `--`",
        )


def notes_on(run: Run) -> list[str]:
    notes = [f"later on, the program fails for another reason: {_headline(run.error)}"] if run.error else []
    for fault in (fault for trace in run.traces for fault in trace.faults):
        use = fault.old_graph
        if use and use.freeing_trains_several and not use.outdated and not use.freeing_trains_adversary:
            line = fault.write[-1].line
            notes.append(
                f"the backward on line {line} trains the parameters of more than one optimizer. If it is meant for "
                "one of them, as a critic's loss is, detach its input, and keep no graph"
            )
        if fault.changed_no_value and fault.write and fault.evidence.operation not in IN_PLACE_RESHAPES:
            line = fault.write[-1].line
            notes.append(f"the write on line {line} changed no value in this run, so its effect was not compared")
    if not run.finished and any(trace.faults for trace in run.traces):
        idle = dict.fromkeys(name for trace in run.traces for name in trace.optimizers_not_stepped)
        notes += [
            f"the optimizer of {name} did not step after the fault, so its gradients were not compared" for name in idle
        ]
    return list(dict.fromkeys(notes))


def _headline(error: str) -> str:
    return error.strip().splitlines()[0][:300]
