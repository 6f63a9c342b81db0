"""Code actions. Listing them never runs anything."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lsprotocol import types

from gradrepair.lsp._diagnostics import Mark, mark
from gradrepair.lsp._edits import workspace_edit
from gradrepair.lsp._snapshot import Subject
from gradrepair.repair.result import Choice
from gradrepair.static import Finding, Fix

QUICK_FIX = "quickfix"
FIX_ALL = "source.fixAll.gradrepair"
RUN = "source.gradrepair.run"
RUN_COMMAND = "gradrepair.repair"


class Offer(NamedTuple):
    """The proven answers to the last run's question, and where that run saw faults."""

    marks: Sequence[Mark]
    choices: Sequence[Choice]


def code_actions(
    params: types.CodeActionParams, subject: Subject, offer: Offer, *, versioned: bool, may_run: bool
) -> list[types.CodeAction]:
    only = params.context.only
    automatic = params.context.trigger_kind == types.CodeActionTriggerKind.Automatic
    here = list(_findings_at(params, subject))
    actions: list[types.CodeAction] = []

    if _asked_for(QUICK_FIX, only):
        seen = [placed.diagnostic for placed in offer.marks if _is_at(params, placed)]
        proven = list(_proven_choices(offer.choices, seen, subject, versioned)) if seen else []
        actions += proven
        for finding, placed in here:
            if not (proven and finding.fault.question):
                actions += _quick_fixes(subject.fixes(finding), placed, subject, versioned)

    # An automatic request for certain kinds is "run these on save", which must never start the user's program.
    if may_run and not (automatic and only):
        # As a quick fix it lights the bulb, which on a line without a finding would be noise.
        kinds = [QUICK_FIX, RUN] if here or not automatic else [RUN]
        if kind := next((kind for kind in kinds if _asked_for(kind, only)), None):
            actions += _run(kind, params.text_document.uri, [placed.diagnostic for _, placed in here], subject)

    # Editors ask on each move of the cursor, and fixing everything is too much work for that.
    if _asked_for(FIX_ALL, only) and (only or not automatic):
        edit = workspace_edit(subject.safely_fixed, subject.snapshot, versioned=versioned)
        if edit:
            actions.append(types.CodeAction("Make all safe gradrepair fixes (not proven by a run)", FIX_ALL, edit=edit))
    return actions


def _asked_for(kind: str, only: Sequence[str] | None) -> bool:
    return not only or any(prefix in ("", kind) or kind.startswith(f"{prefix}.") for prefix in only)


def _findings_at(params: types.CodeActionParams, subject: Subject) -> Iterator[tuple[Finding, Mark]]:
    for finding in subject.findings or []:
        placed = mark(finding, subject.snapshot, subject.workspace)
        if placed and _is_at(params, placed):
            yield finding, placed


def _is_at(params: types.CodeActionParams, placed: Mark) -> bool:
    """Whether the mark lies on the lines of the request: the cursor need not touch the underline."""
    span, asked = placed.diagnostic.range, params.range
    overlaps = span.start.line <= asked.end.line and asked.start.line <= span.end.line
    return overlaps and placed.uri == params.text_document.uri


def _proven_choices(
    choices: Sequence[Choice], diagnostics: list[types.Diagnostic], subject: Subject, versioned: bool
) -> Iterator[types.CodeAction]:
    """None is preferred, since "auto fix" would take that one without asking."""
    for choice in choices:
        if edit := workspace_edit(choice.result.workspace, subject.snapshot, versioned=versioned):
            title = f"{_sentence(choice.summary)} (proven by a run)"
            yield types.CodeAction(title, QUICK_FIX, diagnostics, is_preferred=False, edit=edit)


def _quick_fixes(fixes: list[Fix], placed: Mark, subject: Subject, versioned: bool) -> Iterator[types.CodeAction]:
    for fix in fixes:
        edit = workspace_edit(subject.workspace.apply(fix.candidate.edits), subject.snapshot, versioned=versioned)
        if edit:
            caveat = "not proven by a run" if fix.safe else "unsafe: may change what is trained; not proven by a run"
            title = (
                f"{fix.meaning.answer} (not proven by a run)" if fix.meaning else f"{fix.candidate.summary} ({caveat})"
            )
            yield types.CodeAction(
                title=_sentence(title),
                kind=QUICK_FIX,
                diagnostics=[placed.diagnostic],
                is_preferred=fix.safe and fix is fixes[0],  # "auto fix" takes a preferred action without asking
                edit=edit,
            )


def _sentence(summary: str) -> str:
    """Begin with a capital, unless the first word is a name from the program."""
    return summary[0].upper() + summary[1:] if summary.partition(" ")[0].rstrip(":,").isalpha() else summary


def _run(kind: str, uri: str, diagnostics: list[types.Diagnostic], subject: Subject) -> Iterator[types.CodeAction]:
    if subject.file.has_file and subject.is_own:
        # The title names what will run, because choosing it is the user's consent.
        command = shlex.join(subject.config.command or [Path(subject.file.path).name])
        title = f"Repair and verify by running {command}"
        run = types.Command(title=title, command=RUN_COMMAND, arguments=[{"uri": uri}])
        yield types.CodeAction(title, kind, diagnostics or None, command=run)
