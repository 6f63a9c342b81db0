"""Faults as the editor underlines them."""

from collections.abc import Iterable
from dataclasses import dataclass

import attrs
from lsprotocol import types

from gradrepair.lsp._snapshot import Snapshot
from gradrepair.source import Workspace
from gradrepair.static import Finding


@dataclass(frozen=True)
class Mark:
    """A diagnostic, and the moment whose text its ranges refer to."""

    uri: str
    diagnostic: types.Diagnostic
    snapshot: Snapshot

    @property
    def uris(self) -> set[str]:
        return {self.uri, *(other.location.uri for other in self.diagnostic.related_information or [])}

    def follow(self, now: Snapshot) -> types.Diagnostic | None:
        """The diagnostic moved along with its lines; None once they have been edited."""
        span = self._follow(self.uri, self.diagnostic.range, now)
        if span is None:
            return None
        related = [
            types.DiagnosticRelatedInformation(types.Location(other.location.uri, moved), other.message)
            for other in self.diagnostic.related_information or []
            if (moved := self._follow(other.location.uri, other.location.range, now))
        ]
        return attrs.evolve(self.diagnostic, range=span, related_information=related)

    def _follow(self, uri: str, span: types.Range, now: Snapshot) -> types.Range | None:
        before, after = self.snapshot.documents.get(uri), now.documents.get(uri)
        if before is None or after is None or before is after:
            return span
        return before.text.follow(span, after.text)


def mark(finding: Finding, snapshot: Snapshot, workspace: Workspace) -> Mark | None:
    location = snapshot.locate(finding.site, workspace)
    if location is None:
        return None
    related = [
        types.DiagnosticRelatedInformation(place, label)
        for site, label in finding.related
        if (place := snapshot.locate(site, workspace))
    ]
    diagnostic = types.Diagnostic(
        range=location.range,
        message=". ".join(filter(None, [finding.message, finding.fault.question])),
        severity=types.DiagnosticSeverity.Error,
        code=finding.fault.kind.value,
        source="gradrepair",
        related_information=related,
    )
    return Mark(location.uri, diagnostic, snapshot)


def marks(findings: Iterable[Finding], snapshot: Snapshot, workspace: Workspace) -> list[Mark]:
    return [placed for finding in findings if (placed := mark(finding, snapshot, workspace))]
