"""Reads a notebook's code cells, and replaces their source without touching any other byte of the file."""

import codecs
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gradrepair.model import GradrepairError, SourceError
from gradrepair.source._limits import MAX_NOTEBOOK_BYTES

_DECODER = json.JSONDecoder()
_GAP = re.compile(r"[\s,:]*")
_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"')
_ESCAPED_LINE = re.compile(r"(?:[^\\]|\\[^n])*\\n|.+")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


@dataclass(frozen=True)
class Cell:
    number: int  # among all cells, from 1
    source: str
    may_raise: bool  # Jupyter's "Run All" goes on after an error in it


def read_cells(content: bytes, name: str = "the notebook") -> list[tuple[int, str]]:
    """The cells of Python code, each as its number among all cells, from 1, and its source."""
    return [(cell.number, cell.source) for cell in code_cells(content, name)]


def code_cells(content: bytes, name: str) -> list[Cell]:
    """The cells of Python code. A notebook in another language has none."""
    if len(content) > MAX_NOTEBOOK_BYTES:
        raise SourceError(name, f"is larger than the limit of {MAX_NOTEBOOK_BYTES >> 20} MiB", hint="clear its outputs")
    try:
        notebook = json.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise SourceError(name, f"is not UTF-8, as notebooks must be: {error.reason}") from None
    except (ValueError, RecursionError) as error:
        raise SourceError(name, f"is not a notebook, as it is not valid JSON: {error}") from None
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        raise SourceError(name, "is not a notebook, as it has no list of cells", hint="save it in notebook format 4")
    if not _is_python(notebook.get("metadata")):
        return []
    cells = []
    for number, cell in enumerate(notebook["cells"], 1):
        if not isinstance(cell, dict):
            raise SourceError(name, "is not a JSON object", cell=number)
        if cell.get("cell_type") == "code":
            try:
                cells.append(Cell(number, "".join(_lines_of(cell.get("source", ""))), _may_raise(cell)))
            except TypeError:
                raise SourceError(name, "has a source that is not text", cell=number) from None
    return cells


def replace_cells(content: bytes, sources: Mapping[int, str]) -> bytes:
    """`content` must be a notebook that `read_cells` takes."""
    mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
    text = content.decode("utf-8-sig")
    cells = _members(text, _skip(text, 0))["cells"]
    for number, cell in reversed(list(enumerate(_values(text, cells.start), 1))):
        if number in sources:
            span = _members(text, cell.start).get("source")
            if span is None:
                raise GradrepairError(f"cell {number} has no source")
            written = _spell(sources[number], text[span.start : span.end], ascii_only=text.isascii())
            text = text[: span.start] + written + text[span.end :]
    return mark + text.encode()


@dataclass(frozen=True)
class _Span:
    start: int
    end: int


def _is_python(metadata: object) -> bool:
    """Unless the notebook names another language, such as R or Julia."""
    match metadata:
        case {"language_info": {"name": str(language)}} | {"kernelspec": {"language": str(language)}} if language:
            return "py" in language.lower()
    return True


def _may_raise(cell: dict[str, Any]) -> bool:
    match cell:
        case {"metadata": {"tags": list(tags)}}:
            return "raises-exception" in tags
    return False


def _lines_of(source: object) -> list[str]:
    if isinstance(source, str):
        return [source]
    if isinstance(source, list):
        return source
    raise TypeError


def _skip(text: str, index: int) -> int:
    gap = _GAP.match(text, index)
    return gap.end() if gap else index


def _values(text: str, opening: int) -> Iterator[_Span]:
    """The items of the array that opens here; for an object, its keys and values in turn."""
    index = _skip(text, opening + 1)
    while text[index] not in "]}":
        end = _DECODER.raw_decode(text, index)[1]
        yield _Span(index, end)
        index = _skip(text, end)


def _members(text: str, opening: int) -> dict[str, _Span]:
    spans = list(_values(text, opening))
    return {json.loads(text[key.start : key.end]): value for key, value in zip(spans[::2], spans[1::2], strict=True)}


def _spell(source: str, old: str, *, ascii_only: bool) -> str:
    """Write `source` in the layout of the JSON value `old`. Lines that stay keep their very escapes."""
    strings = list(_STRING.finditer(old))
    known = {json.loads(f'"{line}"'): line for string in strings for line in _ESCAPED_LINE.findall(string[1])}
    lines = [known.get(line) or json.dumps(line, ensure_ascii=ascii_only)[1:-1] for line in _LINE.findall(source)]
    if not strings:
        return json.dumps(_LINE.findall(source), ensure_ascii=ascii_only)
    opening, closing = old[: strings[0].start()], old[strings[-1].end() :]
    if len(strings) == 1 and (not opening or len(_ESCAPED_LINE.findall(strings[0][1])) > 1):
        return f'{opening}"{"".join(lines)}"{closing}'
    separator = old[strings[0].end() : strings[1].start()] if len(strings) > 1 else "," + opening[1:]
    return opening + separator.join(f'"{line}"' for line in lines) + closing
