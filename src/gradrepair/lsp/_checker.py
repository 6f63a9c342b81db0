"""Keeps the diagnostics of the open files current, off the thread that answers the editor."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from gradrepair.lsp._diagnostics import Mark, marks
from gradrepair.lsp._documents import Documents
from gradrepair.lsp._snapshot import Snapshot, Subject
from gradrepair.model import GradrepairError
from gradrepair.repair.result import Choice

_PAUSE = 0.15  # seconds without a keystroke before a check begins
_Result = TypeVar("_Result")
_log = logging.getLogger(__name__)


class Checker:
    def __init__(self, server: LanguageServer, documents: Documents) -> None:
        self.snapshot = Snapshot({}, documents.encoding)
        self._server = server
        self._documents = documents
        self._worker = ThreadPoolExecutor(1, "check")
        self._round: asyncio.Task[None] | None = None
        self._found: dict[str, list[Mark]] = {}  # by the path of the file whose check found them
        self.observed: list[Mark] = []
        self.choices: tuple[Choice, ...] = ()  # of the last run, on offer at the faults that it saw
        self._published: dict[str, list[types.Diagnostic]] = {}
        self._complaints: set[str] = set()
        self._opened: set[str] = set()
        self._warm = False

    def refresh(self, uri: str) -> Snapshot:
        """Check again, beginning with the file at `uri`. A fault may span files, so the other open ones follow."""
        before, self.snapshot = self.snapshot, Snapshot(self._documents.files(), self._documents.encoding)
        if any(part is not self.snapshot.documents.get(key, part) for key, part in before.documents.items()):
            self.observed, self.choices = [], ()  # a run speaks only for the text that it ran
        self._found = {path: found for path, found in self._found.items() if path in self.snapshot.files}
        if self._round:
            self._round.cancel()
        self._round = asyncio.create_task(self._check_all(self.snapshot, uri))
        return self.snapshot

    def show_observed(self, observed: list[Mark], choices: tuple[Choice, ...] = ()) -> None:
        self.observed, self.choices = observed, choices
        self._publish()

    async def work(self, job: Callable[[], _Result]) -> _Result | None:
        """Do static work in turn. A failure must not interrupt someone who is typing, so it gives None."""
        try:
            return await asyncio.get_running_loop().run_in_executor(self._worker, job)
        except GradrepairError as error:
            if error.message not in self._complaints:
                self._complaints.add(error.message)
                text = "; ".join(filter(None, [f"gradrepair: {error.message}", error.hint]))
                self._server.window_show_message(types.ShowMessageParams(types.MessageType.Warning, text))
        except Exception:
            _log.exception("the static check failed")
        return None

    async def _check_all(self, snapshot: Snapshot, uri: str) -> None:
        await asyncio.sleep(_PAUSE)
        first = snapshot.subject(uri)
        for subject in sorted(map(snapshot.subject_of, snapshot.files.values()), key=lambda other: other is not first):
            found = await self.work(partial(_marks, subject, self._found.get(subject.file.path, [])))
            if found is not None:
                self._found[subject.file.path] = found
            self._publish(subject)
            if subject.file.path not in self._opened:  # later, what does not parse is mostly half typed
                self._opened.add(subject.file.path)
                await self.work(subject.refuse_newer_syntax)
        self._publish()
        if first and not self._warm and self._found.get(first.file.path):
            self._warm = True  # the first fix imports LibCST, which the user should not have to wait for
            await self.work(lambda: [first.fixes(finding) for finding in (first.findings or [])[:1]])

    def _publish(self, checked: Subject | None = None) -> None:
        """Send what has changed. The file that was just checked hears back in any case."""
        current: dict[str, list[types.Diagnostic]] = {uri: [] for uri in self._published}
        for placed in (*self.observed, *(mark for found in self._found.values() for mark in found)):
            if diagnostic := placed.follow(self.snapshot):
                others = current.setdefault(placed.uri, [])
                if not any(_same(diagnostic, other) for other in others):
                    others.append(diagnostic)
        due = [part.uri for part in checked.file.parts.values()] if checked else []
        for uri in dict.fromkeys([*due, *current]):
            diagnostics = current.get(uri, [])
            if uri in due or diagnostics != self._published.get(uri, []):
                document = self.snapshot.documents.get(uri)
                params = types.PublishDiagnosticsParams(uri, diagnostics, document.version if document else None)
                self._server.text_document_publish_diagnostics(params)
        self._published = {uri: diagnostics for uri, diagnostics in current.items() if diagnostics}


def _marks(subject: Subject, before: list[Mark]) -> list[Mark]:
    """The file's diagnostics.

    Where the code does not parse the last findings stay, so that they do not flicker with each open bracket.
    """
    kept = [placed for placed in before if subject.unchecked & placed.uris]
    return [*marks(subject.findings or [], subject.snapshot, subject.workspace), *kept]


def _same(one: types.Diagnostic, other: types.Diagnostic) -> bool:
    return one.code == other.code and one.range == other.range
