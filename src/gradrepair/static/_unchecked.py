"""Files that `check` could not read to their end."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from gradrepair.model import InvalidSyntax, Site, SourceError
from gradrepair.source import newer_syntax


class Obstacle(StrEnum):
    """Why a file was not checked. The values stand where a finding has its rule."""

    INVALID_SYNTAX = "invalid-syntax"
    NEWER_SYNTAX = "newer-syntax"
    UNREADABLE = "unreadable"


@dataclass(frozen=True)
class Unchecked:
    site: Site
    obstacle: Obstacle
    message: str


def unchecked(asked_for: Iterable[SourceError], reached: Iterable[InvalidSyntax]) -> list[Unchecked]:
    """What to report of these errors. A file that was only reached counts if a newer Python could run it."""
    errors = {error.path: error for error in asked_for}
    invalid = {error.path: error for error in (*reached, *errors.values()) if isinstance(error, InvalidSyntax)}
    found = {path: _unreadable(error) for path, error in errors.items()}
    for error in newer_syntax(list(invalid.values())):
        found[error.path] = Unchecked(_site(error), Obstacle.NEWER_SYNTAX, f"the file {error.problem}: {error.hint}")
    return list(found.values())


def _unreadable(error: SourceError) -> Unchecked:
    if isinstance(error, InvalidSyntax):
        return Unchecked(_site(error), Obstacle.INVALID_SYNTAX, error.reason)
    return Unchecked(_site(error), Obstacle.UNREADABLE, f"the {'cell' if error.cell else 'file'} {error.problem}")


def _site(error: SourceError) -> Site:
    return Site(error.path, error.line or 1, cell=error.cell)
