"""The open files at one moment, which threads can work on while the user types on."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from lsprotocol import types

from gradrepair import static
from gradrepair.config import Config, load
from gradrepair.lsp._documents import Document, OpenFile
from gradrepair.lsp._text import Text
from gradrepair.model import GradrepairError, Site
from gradrepair.source import Workspace, is_installed, newer_syntax
from gradrepair.static.discovery import Discovery


class Snapshot:
    def __init__(self, files: Mapping[str, OpenFile], encoding: str) -> None:
        self.encoding = encoding
        self.files = {file.path: file for file in files.values()}
        self.documents = {part.uri: part for file in files.values() for part in file.parts.values()}
        self._owners = {**files, **{part.uri: file for file in files.values() for part in file.parts.values()}}
        self._subjects: dict[str, Subject] = {}

    def subject(self, uri: str) -> "Subject | None":
        """The open file that this script, notebook or cell is part of."""
        file = self._owners.get(uri)
        return self.subject_of(file) if file else None

    def subject_of(self, file: OpenFile) -> "Subject":
        return self._subjects.setdefault(file.path, Subject(file, self))

    def workspace(self, root: Path) -> Workspace:
        return Workspace(root, {path: file.content for path, file in self.files.items()})

    def locate(self, site: Site, workspace: Workspace) -> types.Location | None:
        """The site as the editor knows it.

        None where an editor could not go there: a file that is gone, or a cell of a closed notebook.
        """
        document = self._document(site, workspace)
        return types.Location(document.uri, document.text.range(site)) if document else None

    def _document(self, site: Site, workspace: Workspace) -> Document | None:
        if file := self.files.get(site.path):
            return file.parts.get(site.cell)
        if site.cell is not None:
            return None
        try:
            return Document(Path(site.path).as_uri(), Text(workspace.unedited().unit(site).text, self.encoding))
        except (GradrepairError, OSError, ValueError):
            return None


class Subject:
    """One open file in its project. Each part is worked out when first asked for, and may raise `GradrepairError`."""

    def __init__(self, file: OpenFile, snapshot: Snapshot) -> None:
        self.file = file
        self.snapshot = snapshot
        self._fixes: dict[int, list[static.Fix]] = {}

    @cached_property
    def config(self) -> Config:
        directory = Path(self.file.path).parent
        found = load(directory)
        in_no_project = found == Config(directory) and not (directory / ".git").exists()
        return load(self.file.folder) if in_no_project else found

    @cached_property
    def is_own(self) -> bool:
        """Whether the file is the project's, and not installed code that "go to definition" has opened."""
        return not is_installed(self.config.root) and self.workspace.editable(self.file.path)

    @cached_property
    def workspace(self) -> Workspace:
        return self.snapshot.workspace(self.config.root)

    @cached_property
    def findings(self) -> list[static.Finding] | None:
        """The file's findings; None while a script does not parse."""
        if not self.is_own or self._is_excluded():
            return []
        try:
            return [finding for finding in static.check_file(self.file.path, self.workspace) if self._wanted(finding)]
        except GradrepairError:
            return None

    @cached_property
    def unchecked(self) -> set[str]:
        """The URIs of the script if it does not parse, or of the first such cell and those below it."""
        if self.findings is None:
            return {part.uri for part in self.file.parts.values()}
        if None in self.file.parts or (first := static.unparsed_cell(self.file.path, self.workspace)) is None:
            return set()
        return {part.uri for number, part in self.file.parts.items() if number and number >= first}

    def refuse_newer_syntax(self) -> None:
        """Raise if what the check could not parse is valid in a later Python. Finding that out starts a process."""
        for error in newer_syntax(self.workspace.syntax_errors()):
            raise error

    def fixes(self, finding: static.Finding) -> list[static.Fix]:
        if id(finding) not in self._fixes:
            self._fixes[id(finding)] = static.fixes(finding, self.workspace)
        return self._fixes[id(finding)]

    @cached_property
    def safely_fixed(self) -> Workspace:
        if not self.findings:
            return self.workspace
        return static.fix_all(self.file.path, self.workspace, keep=self._wanted)

    def _is_excluded(self) -> bool:
        return Discovery(self.config.root, self.config.exclude).excludes(self.file.path)

    def _wanted(self, finding: static.Finding) -> bool:
        return self.config.reports(finding.fault.kind)
