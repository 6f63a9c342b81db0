"""Text as the protocol counts it: only CR, LF and CRLF end a line, and columns are code units."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from itertools import accumulate

from lsprotocol import types

from gradrepair.model import Site

_AFTER_LINE_END = re.compile(r"(?<=\n)|(?<=\r)(?!\n)")  # `str.splitlines` also splits at form feeds and U+2028
_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
BOM = "\ufeff"


class Text:
    def __init__(self, content: str, encoding: str) -> None:
        self.content = content
        self.encoding = encoding

    @cached_property
    def lines(self) -> list[str]:
        """The lines with their ends. The last has none, so it may be empty."""
        return _AFTER_LINE_END.split(self.content)

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate(map(len, self.lines), initial=0))

    def offset(self, position: types.Position) -> int:
        """The position as an index into `content`.

        A position past the end of its line, or of the text, means that end.
        """
        if position.line >= len(self.lines):
            return len(self.content)
        line = self.lines[position.line].rstrip("\r\n")
        return self._starts[position.line] + _characters(line, position.character, self.encoding)

    def position(self, offset: int) -> types.Position:
        line = min(bisect_right(self._starts, offset), len(self.lines)) - 1
        return types.Position(line, _units(self.content[self._starts[line] : offset], self.encoding))

    def range(self, site: Site) -> types.Range:
        """The site's range; where only the line is known, all of it but its indentation."""
        if site.has_columns:
            return types.Range(self._at(site.line, site.column), self._at(site.end_line or site.line, site.end_column))
        row = self._row(site.line)
        line, start = self.lines[row].rstrip(), self._starts[row]
        return types.Range(self.position(start + len(line) - len(line.lstrip())), self.position(start + len(line)))

    def changed(self, change: types.TextDocumentContentChangeEvent) -> "Text":
        if isinstance(change, types.TextDocumentContentChangeWholeDocument):
            return Text(change.text, self.encoding)
        start, end = sorted((self.offset(change.range.start), self.offset(change.range.end)))
        return Text(self.content[:start] + change.text + self.content[end:], self.encoding)

    def edits(self, content: str) -> list[types.TextEdit]:
        """Small edits that lead to `content`, so that the cursor, folds and breakpoints stay where they are."""
        if self.content.startswith(BOM):
            content = BOM + content.removeprefix(BOM)
        new = Text(content, self.encoding).lines
        edits = []
        for first, last, new_first, new_last in _hunks(self.lines, new):
            removed, added = "".join(self.lines[first:last]), "".join(new[new_first:new_last])
            head, tail = _common_ends(removed, added) if last - first == new_last - new_first == 1 else (0, 0)
            start, end = self._starts[first] + head, self._starts[last] - tail
            if "\r\n" in (self.content[start - 1 : start + 1], self.content[end - 1 : end + 1]):
                start, end, head, tail = self._starts[first], self._starts[last], 0, 0  # no position lies inside a CRLF
            span = types.Range(self.position(start), self.position(end))
            edits.append(types.TextEdit(span, added[head : len(added) - tail]))
        return edits

    def follow(self, span: types.Range, later: "Text") -> types.Range | None:
        """Where `span` lies in a later text; None if its own lines were edited."""
        shift = 0
        for first, last, new_first, new_last in _hunks(self.lines, later.lines):
            if last <= span.start.line:
                shift += (new_last - new_first) - (last - first)
            elif first <= span.end.line:
                return None
        return types.Range(*(types.Position(end.line + shift, end.character) for end in (span.start, span.end)))

    def _row(self, line: int) -> int:
        return max(min(line, len(self.lines)), 1) - 1

    def _at(self, line: int, byte: int) -> types.Position:
        row = self._row(line)
        mark = int(row == 0 and self.content.startswith(BOM))  # Python does not count it, but an editor may
        column = _characters(self.lines[row][mark:].rstrip("\r\n"), byte, "utf-8")
        return self.position(self._starts[row] + mark + column)


def _units(text: str, encoding: str) -> int:
    codec, width = _CODECS[encoding]
    return len(text.encode(codec, "surrogatepass")) // width


def _characters(line: str, units: int, encoding: str) -> int:
    """How many characters of `line` lie wholly within its first `units` code units."""
    if line.isascii():
        return min(units, len(line))
    return bisect_right(list(accumulate(_units(character, encoding) for character in line)), units)


def _common_ends(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    limit = min(len(old), len(new))
    head = next((i for i in range(limit) if old[i] != new[i]), limit)
    tail = next((i for i in range(limit - head) if old[-1 - i] != new[-1 - i]), limit - head)
    return head, tail


def _hunks(old: list[str], new: list[str]) -> Iterator[tuple[int, int, int, int]]:
    """The runs of lines that differ: start and stop in `old`, then in `new`."""
    head, tail = _common_ends(old, new)
    matcher = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail])
    for tag, first, last, new_first, new_last in matcher.get_opcodes():
        if tag != "equal":
            yield head + first, head + last, head + new_first, head + new_last
