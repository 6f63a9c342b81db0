"""The findings of `check` as text: full, concise, and as GitHub's annotations."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from gradrepair.report.findings import Item, Location
from gradrepair.report.text import one_line

if TYPE_CHECKING:
    from rich.text import Text

_WIDEST_LINE = 160


def concise(items: Sequence[Item]) -> str:
    return "".join(one_line(f"{place(item.location)}: {item.rule} {item.message}") + "\n" for item in items)


def github(items: Sequence[Item]) -> str:
    return "".join(map(_annotation, items))


def full(items: Sequence[Item]) -> "Text":
    from rich.text import Text

    lines = [Text.assemble(*parts) for item in items for parts in (*_block(item), ())]
    return Text("\n").join(lines)


def place(location: Location) -> str:
    cell = "" if location.cell is None else f":cell {location.cell}"
    return f"{location.path}{cell}:{location.line}:{location.column}"


def _block(item: Item) -> Iterator[tuple[str | tuple[str, str], ...]]:
    yield (f"error[{item.rule}]", "bold red"), (f": {one_line(item.message)}", "bold")
    spans = [(item.location, "", "^", "bold red"), *((at, label, "-", "cyan") for at, label in item.related)]
    margin = " " * max(len(str(at.line)) for at, *_ in spans)
    home, shown = (item.location.path, item.location.cell), None
    yield (f"{margin}--> ", "blue"), one_line(place(item.location))
    previous = home
    for at, label, mark, style in sorted(spans, key=lambda span: _order(span[0], home)):
        if (at.path, at.cell) != previous:
            yield (f"{margin}::: ", "blue"), one_line(place(at))
        previous = (at.path, at.cell)
        if at.source:
            code, start, width = _excerpt(at)
            if shown != (previous, at.line, code):
                yield (f"{at.line:>{len(margin)}} | ", "blue"), code
            shown = (previous, at.line, code)
            yield (f"{margin} | ", "blue"), " " * start, (f"{mark * width} {one_line(label)}".rstrip(), style)
    for note in item.notes:
        yield (f"{margin} = ", "blue"), ("note", "bold"), f": {one_line(note)}"
    if item.fix:
        heading = "fix" if item.fix.safe else "unsafe fix"
        yield (f"{margin} = ", "blue"), (heading, "bold green"), f": {one_line(item.fix.candidate.summary)}"


def _order(at: Location, home: tuple[str, int | None]) -> tuple[bool, str, int, int, int]:
    return (at.path, at.cell) != home, at.path, at.cell or 0, at.line, at.column


def _excerpt(at: Location) -> tuple[str, int, int]:
    """The line as it is shown, and the offset and width of the span in it, in terminal cells."""
    from rich.cells import cell_len

    end = at.end_column - 1 if at.end_line == at.line else len(at.source)
    pieces = at.source[: at.column - 1], at.source[at.column - 1 : end], at.source[max(end, at.column - 1) :]
    before, span, after = (one_line(piece.replace("\t", "    ")) for piece in pieces)
    if len(before) > _WIDEST_LINE // 2:
        before = "..." + before[-_WIDEST_LINE // 2 :]
    room = _WIDEST_LINE - len(before)
    code = before + (span + after)[:room] + ("..." if len(span + after) > room else "")
    return code, cell_len(before), max(cell_len(span[:room]), 1)


def _annotation(item: Item) -> str:
    at = item.location
    properties: dict[str, object] = {"title": f"gradrepair ({item.rule})", "file": at.path}
    if at.cell is None:  # a cell's lines are not the file's
        properties |= {"line": at.line, "endLine": at.end_line}
        if at.end_line == at.line:
            properties |= {"col": at.column, "endColumn": at.end_column}
    lines = [f"{place(at)}: {item.rule} {item.message}", *(f"{place(other)}: {label}" for other, label in item.related)]
    escaped = (_escape(str(value)).replace(":", "%3A").replace(",", "%2C") for value in properties.values())
    header = ",".join(f"{name}={value}" for name, value in zip(properties, escaped, strict=True))
    return f"::error {header}::{'%0A'.join(map(_escape, [*lines, *item.notes]))}\n"


def _escape(text: str) -> str:
    return one_line(text).replace("%", "%25")
