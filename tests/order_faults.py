"""Order faults built by hand, so that a transform or a condition can be tested without a run.

A comment on a line of the script says what that line does, for networks that are single letters:

    score = D(G(z))       # stale            a forward that built the old graph; `forward` for any other
    d_loss.backward()     # backward DG D    the networks reached, then those whose gradient is consumed
    opt.zero_grad()       # zero D
    opt.step()            # update D !       `!` marks the fault's update and its backward
"""

import textwrap

from gradrepair.model import Edit, Event, EventKind, Evidence, Fault, FaultKind, Reading, Site, Spelling
from gradrepair.source import Workspace
from gradrepair.verify.conditions import Patch


def leaves(letters):
    return frozenset(map(ord, letters))


def spelling(expression, letters, kind="module", frozen=False):
    return Spelling(expression, kind, leaves(letters), frozen)


GAN_NAMES = (
    spelling("G", "G"),
    spelling("D", "D"),
    spelling("g_opt", "G", "optimizer"),
    spelling("d_opt", "D", "optimizer"),
)


def proposals(transform, folder, source, *arguments, **keywords):
    """The script after each candidate, without its comments."""
    candidates = transform.propose(*fault_in(folder, source, *arguments, **keywords))
    return [candidate.edits[0].text for candidate in candidates]


def refused(condition, folder, source, *changes, reading=Reading.AS_WRITTEN, **keywords):
    """What a condition has against the patch that makes these (old, new) replacements in the script."""
    fault, before = fault_in(folder, source, **{"names": GAN_NAMES, **keywords})
    (unit,) = before.units("train.py")
    text = unit.text
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    patch = Patch(before, before.apply([Edit(unit.path, text)]), (fault,), (reading,))
    return " ".join(refusal.describe(before) for refusal in condition.refusals(patch))


def fault_in(folder, source, kind=FaultKind.STEP_BEFORE_BACKWARD, names=None, **evidence):
    """Writes the script, and returns its fault and its workspace."""
    path = folder.resolve() / "train.py"
    lines = [line.partition("#") for line in textwrap.dedent(source).strip("\n").splitlines()]
    path.write_text("".join(f"{code.rstrip()}\n" for code, _, _ in lines))
    notes = [(Site(str(path), number), note.split()) for number, (_, _, note) in enumerate(lines, 1) if note]
    events = [_event(site, *(word for word in words if word != "!")) for site, words in notes]
    marked = [index for index, (_, words) in enumerate(notes) if "!" in words]
    (backward,) = (index for index in marked if events[index].kind is EventKind.BACKWARD)
    found = Evidence(
        backward_stack=events[backward].stack,
        events=(*events, *events),
        backward_event=backward,
        update_events=tuple(index for index in marked if index != backward),
        stale_events=tuple(index for index, (_, words) in enumerate(notes) if words == ["stale"]),
        spellings=((spelling("G", "G"), spelling("D", "D")) if names is None else tuple(names),),
        **evidence,
    )
    return Fault(kind, None, evidence=found, readings=tuple(Reading)), Workspace(path.parent)


def script(source):
    return textwrap.dedent(source).lstrip("\n")


def _event(site, verb, reached="", consumed=""):
    kind = EventKind.FORWARD if verb == "stale" else EventKind(verb)
    return Event(kind, (site,), leaves(reached), leaves(consumed), optimizer=0 if verb == "update" else None)
