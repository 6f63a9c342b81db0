"""Turns a notebook's cell into plain Python in which every line and column of code is where it was.

A run and a syntax tree share this one reading. They differ only in what stands for a magic.
"""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from gradrepair.source._lines import end_of_logical_line, indentation

TIMER = r"%(?:time|timeit|prun)[ \t]+(?:-[nrpslTD] *\S+ +|-[qoct] +|--no-raise-error +)*"
_TIMED = re.compile(TIMER + r"(?=[^\s#])")
_CELL_MAGIC = re.compile(r"(?P<blank>\s*)%%(?P<name>\S*)(?P<arguments>.*)\n?")
_RUN_THEIR_BODY = frozenset({"capture", "debug", "prun", "time", "timeit"})
_CONTINUED_LINE = re.compile(r"(?:[^\n]*\\\n)*[^\n]*\n?")
_ESCAPE = re.compile(r"(?:[\w.,()\[\]* \t]+=[ \t]*)?(?=[%!])|(?=[?/,;]|[\w.%*]+\?\??$)")
_AUTOMAGIC = re.compile(r"(?:pip|conda|cd|ls|mkdir|env|matplotlib|run|cat|rm|cp|mv) +[^\s=(]")
# Valid Python too, but as a whole cell it can only be meant as a magic.
_LONE_AUTOMAGIC = re.compile(r"(?:cd|ls|pwd|mkdir|cat|rm)(?: +[/~-][^\s=].*)?")
_FIRST_INDENT = re.compile(r"^[ \t]*(?=[^\s#])", re.MULTILINE)
# Takes up a column, but does not count as indentation where it begins a line.
_BLANK = "\f"


@dataclass(frozen=True)
class _Magic:
    text: str  # as it is written, perhaps over several lines
    call: str  # the Python that does the same


def runnable(cell: str) -> str:
    """The cell with a call of `get_ipython()` for each magic. What is not Python either is left to fail in its turn."""
    return "".join(part if isinstance(part, str) else part.call + "\n" * part.text.count("\n") for part in _parts(cell))


def masked(cell: str) -> str:
    """The cell with a constant of the same extent for each magic, and nothing for a cell magic."""
    return "".join(part if isinstance(part, str) else _constant(part.text) for part in _parts(cell))


def _parts(cell: str) -> Iterator[str | _Magic]:
    code = cell.replace("\r\n", "\n").replace("\r", "\n")
    while header := _CELL_MAGIC.match(code):
        name, arguments, code = header["name"], header["arguments"].strip(), code[header.end() :]
        yield "\n" * header["blank"].count("\n")
        if name not in _RUN_THEIR_BODY:
            yield _Magic("", f"get_ipython().run_cell_magic({name!r}, {arguments!r}, {code!r})")
            return
        if name == "capture":
            yield _Magic("", f"get_ipython().run_cell_magic('capture', {arguments!r}, '')")
        yield "\n"
    first = _FIRST_INDENT.search(code)
    margin = first[0] if first else ""  # IPython takes a cell that is indented as a whole
    is_lone_automagic, start = bool(_LONE_AUTOMAGIC.fullmatch(code.strip())), 0
    while start < len(code):
        continued = _CONTINUED_LINE.match(code, start)
        assert continued
        line, end = continued[0], continued.end()
        indent, body = indentation(line), line.strip(" \t\f\n")
        rest = start + len(indent)
        if indent.startswith(margin):
            indent = _BLANK * len(margin) + indent.removeprefix(margin)
        if escape := _ESCAPE.match(body):
            yield from _escaped_line(indent, escape[0], body[escape.end() :])
        elif (is_lone_automagic and body) or (_AUTOMAGIC.match(body) and not _is_python(code, rest)):
            yield from (indent, _Magic(body, _as_call(f"%{body}")), "\n")
        else:
            end = end_of_logical_line(code, start)
            yield indent + code[rest:end]
        start = end


def _escaped_line(indent: str, target: str, magic: str) -> Iterator[str | _Magic]:
    """`target` is the `x = ` of `x = !ls`, if there is one. Under a timer, a statement is code like any other."""
    timer = _TIMED.match(magic)
    statement = magic[timer.end() :] if timer else ""
    tree = _parse(target + statement) if timer else None
    # `%timeit` runs its statement in a function, so what that assigns is not the cell's.
    if timer and tree and not (magic.startswith("%timeit") and _assigns(statement)):
        gap = len(timer[0].encode(errors="replace"))
        yield f"{indent}{target}{' ' * gap}{statement}\n" if target else f"{_BLANK * gap}{indent}{statement}\n"
    else:
        yield from (indent + target, _Magic(magic, _as_call(magic)), "\n")


def _as_call(magic: str) -> str:
    line = magic.replace("\\\n", " ")
    if line.startswith("!"):
        return f"get_ipython().getoutput({line.lstrip('!')!r})"
    if line.startswith(("/", ",", ";")):
        line = f"%autocall {line}"
    elif not line.startswith("%") or (line.endswith("?") and " " not in line):
        return "None"  # it asks for help
    name, _, arguments = line[1:].strip().partition(" ")
    return f"get_ipython().run_line_magic({name!r}, {arguments.strip()!r})"


def _constant(text: str) -> str:
    blank = "\\\n".join(" " * len(line.encode(errors="replace")) for line in text.split("\\\n"))
    return f'"{blank[1:-1]}"' if len(blank) > 1 else "0" * len(blank)


def _is_python(code: str, start: int) -> bool:
    """Whether the logical line that begins there is, as `run += 1` is and `run train.py` is not."""
    return _parse(code[start : end_of_logical_line(code, start)]) is not None


def _assigns(statement: str) -> bool:
    tree = _parse(statement)
    nodes = ast.walk(tree) if tree else ()
    return any(isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) for node in nodes)


def _parse(code: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
