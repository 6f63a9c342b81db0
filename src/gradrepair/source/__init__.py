"""Reads, rewrites, compares and writes the user's source. No other part changes the user's files."""

from gradrepair.source._diff import display_diff, patch_text
from gradrepair.source._notebook import read_cells
from gradrepair.source._patch import from_patch
from gradrepair.source._precedence import ATOM, binding
from gradrepair.source._revision import from_revision
from gradrepair.source._rewrite import Rewrite
from gradrepair.source._unit import Unit
from gradrepair.source._workspace import Workspace
from gradrepair.source._write import write

__all__ = [
    "ATOM",
    "Rewrite",
    "Unit",
    "Workspace",
    "binding",
    "display_diff",
    "from_patch",
    "from_revision",
    "patch_text",
    "read_cells",
    "write",
]
