"""Judges somebody's patch under each meaning that the program may have. It is wrong only if it is wrong under all."""

from dataclasses import replace

from gradrepair.model import Options, Reading, Verdict
from gradrepair.repair._questions import branches, settled_faults
from gradrepair.source import Workspace
from gradrepair.verify.diagnosis import Diagnosis
from gradrepair.verify.proof import prove


def judged(diagnosis: Diagnosis, patched: Workspace, options: Options) -> tuple[Verdict, Diagnosis]:
    """The verdict, and the diagnosis under whose meanings it was reached."""
    verdicts = []
    for branch in branches(diagnosis, settled_faults, options.choose):
        verdict = _under_settled_meanings(branch.diagnosis, patched)
        if verdict.proven and branch.answers and branch.name != options.choose:
            meant = "; ".join(f"{answer.fault.question} {answer.meaning.answer}" for answer in branch.answers)
            return _if_meant(verdict, branch.name, meant), branch.diagnosis
        if verdict.proven:
            return verdict, branch.diagnosis
        verdicts.append(verdict)
    verdict = next((verdict for verdict in verdicts if verdict.outcome == "undecided"), verdicts[0])
    if options.reading is None and options.choose is None:
        for repair in settled_faults(diagnosis).repairs:
            fault = repair.fault
            for meaning in fault.meanings[len(fault.readings) :] if fault.readings else ():
                other = _under_settled_meanings(told := diagnosis.told(meaning.name), patched)
                if other.proven:
                    against = f", though {fault.settled_by}" if fault.settled_by else ""
                    return _if_meant(other, meaning.name, f"{meaning.answer}{against}"), told
    return verdict, diagnosis


def _if_meant(verdict: Verdict, name: str, meaning: str) -> Verdict:
    reason = f"the patch is right under the meaning `{name}` ({meaning}). If that is meant, add `--choose {name}`"
    return replace(verdict, outcome="undecided", reason=reason, choice=name)


def _under_settled_meanings(diagnosis: Diagnosis, patched: Workspace) -> Verdict:
    faults = [repair.fault for repair in settled_faults(diagnosis).repairs]
    for fault in faults:
        if not fault.readings:
            return Verdict("undecided", f"no reading fits, so there is no reference: {fault.question or fault.advice}")
    verdicts = []
    of_the_rest = {Reading.RECOMPUTED for fault in faults if fault.meaning and fault.meaning.only_at}
    for readings in dict.fromkeys(frozenset(fault.readings[place] for fault in faults) for place in (0, -1)):
        verdicts.append(prove(diagnosis, patched, readings | of_the_rest or [Reading.AS_WRITTEN]))
        if verdicts[-1].proven:
            return verdicts[-1]
    return next((verdict for verdict in verdicts if verdict.outcome == "undecided"), verdicts[0])
