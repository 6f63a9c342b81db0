import ast
import textwrap

import pytest

from gradrepair.analysis.blocks import (
    common_function,
    may_leave,
    siblings,
    source_to_repeat,
    text_of,
    trail_of,
    unused_name,
)
from gradrepair.model import Site
from gradrepair.repair._retained import without_retain_graph
from gradrepair.source import Workspace


class Script:
    def __init__(self, folder, source, newline="\n"):
        path = folder.resolve() / "train.py"
        path.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8", newline=newline)
        self.path, self.workspace = str(path), Workspace(path.parent)
        (self.unit,) = self.workspace.units(self.path)

    def trail(self, *lines):
        return trail_of(self.workspace, tuple(Site(self.path, line) for line in lines))

    def __getitem__(self, line):
        return self.trail(line)[0].statement


def test_stacks_part_in_the_last_function_that_they_share(tmp_path):
    script = Script(
        tmp_path,
        """
        def descend(loss):
            loss.backward()
            opt.step()
        def train():
            [descend(each) for each in first]
            descend(second)
        train()
        """,
    )
    assert script.trail(7, 5, 5, 2) == script.trail(7, 5, 2)
    assert common_function(script.trail(7, 5, 5, 3), script.trail(7, 6, 2)).scope.name == "train"
    assert common_function(script.trail(7, 6, 3), script.trail(7, 6, 2)).scope.name == "descend"
    assert common_function(script.trail(7), ()) is None


def test_siblings_lie_in_the_innermost_shared_block(tmp_path):
    script = Script(tmp_path, "for x in data:\n    a()\n    if x:\n        b()\n    else:\n        c()\n")
    assert siblings(script.unit, script[4], script[2]) == (script[1].body, [1, 0])
    assert siblings(script.unit, script[4], script[6]) == (script[1].body, [1, 1])


@pytest.mark.parametrize(
    ("code", "leaves"),
    [("if a: continue", True), ("for x in y:\n if x: break", False), ("for x in y: return", True), ("f()", False)],
)
def test_may_leave(code, leaves):
    assert may_leave(ast.parse(code).body[0]) is leaves


def test_text_is_unindented_and_counts_columns_in_bytes(tmp_path):
    script = Script(tmp_path, "if a:\n\tgröße = f(\n\t\t'门', x,\n\t)\n", newline="\r\n")
    assert text_of(script.unit, script[2], {script[2].value.args[1]: "kept"}) == "größe = f(\n\t'门', kept,\n)"


def test_repeating_keeps_headers_and_leaves_out_the_rest(tmp_path):
    script = Script(
        tmp_path,
        """
        for i, x in enumerate(data):
            log(i)
            with autocast() as mode:
                if i:
                    skipped()
                elif x:
                    y = f(x)
                else:
                    y = g(x)
        """,
    )
    assert source_to_repeat(script.unit, script[1], [script[7], script[9]]).splitlines() == [
        "for i, x in enumerate(data):",
        "    with autocast() as mode:",
        "        if i:",
        "            pass",
        "        elif x:",
        "            y = f(x)",
        "        else:",
        "            y = g(x)",
    ]


def test_new_names_shadow_nothing(tmp_path):
    script = Script(tmp_path, "def f(noise):\n    return noise_2\n")
    assert unused_name(script.unit, "noise", ["noise_3"]) == "noise_4"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("loss.backward()", None),
        ("loss.backward(retain_graph=keep)", None),
        ("grad(a, x, retain_graph=True), grad(b, x, retain_graph=True)", None),
        ("loss.backward(retain_graph=True)  # why", "loss.backward()  # why"),
        ("g = grad(y, x, retain_graph=True, allow_unused=True)", "g = grad(y, x, allow_unused=True)"),
    ],
)
def test_dropping_retain_graph(tmp_path, before, after):
    script = Script(tmp_path, before)
    edit = without_retain_graph(script.workspace, Site(script.path, 1))
    assert (edit and edit.text) == after
