"""Makes text from outside (file names, source, a program's output) safe to show."""

import re

_ESCAPE_SEQUENCE = re.compile(
    r"""
      (?:\x1b\[|\x9b) [0-?]* [ -/]* [@-~]                                       # colours, cursor movement
    | (?:\x1b[]PX^_]|[\x90\x98\x9d-\x9f]) [^\x07\x1b\x9c\n]{0,4096} (?:\x07|\x1b\\|\x9c)  # titles, links
    | \x1b [ -/]* [0-~]
    """,
    re.VERBOSE,
)
# Control characters other than tab and newline, and the marks that reorder or break a line.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_UNDECODED = re.compile(r"[\ud800-\udfff]")


def plain(text: str) -> str:
    """The text without escape sequences or control characters. Newlines and tabs stay."""
    return _UNDECODED.sub("\N{REPLACEMENT CHARACTER}", _CONTROL.sub("", _ESCAPE_SEQUENCE.sub("", text)))


def one_line(text: str) -> str:
    """`plain`, for a name that must not start a line of its own."""
    return plain(text).replace("\n", " ").replace("\t", " ")


def screen(output: str) -> str:
    """`plain`, for a program's output: of a line that a progress bar redrew, only the last state."""
    return plain("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in output.split("\n")))


def notes_on(error: BaseException) -> list[str]:
    return [one_line(note) for note in getattr(error, "__notes__", ())]


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
