"""What a run executes of a cell is what its syntax tree shows, at the same lines and columns."""

import ast

import pytest

from gradrepair.model import Edit, GradrepairError
from gradrepair.source import Unit, Workspace, runnable


def places_of_train(tree):
    return [(node.lineno, node.col_offset) for node in ast.walk(tree) if getattr(node, "id", "") == "train"]


@pytest.mark.parametrize(
    "cell",
    [
        "env A=1\ntrain()",
        "run helper.py\ntrain()",
        "%timeit train.add_(1)",
        "%prun -s time train()",
        "%%debug\ntrain()",
        "%time train(é)",
        "%time for _ in x: train()",
        "\n%%time\n%%capture out\n!ls\nloss = %time train(1)",
        "for _ in x:\n    %timeit -n 3 train(1)\n",
        "  # a remark\n  for _ in x:\n\n      !echo it's \\\n  (\n      train(\n1)\r\n  %time train()",
        "/print 1\n?x\nx??\n%run?\n*rest, = !ls\ntrain()",
    ],
)
def test_the_run_and_the_tree_have_the_same_code_where_it_is_written(cell):
    lines = cell.encode().splitlines()
    written = [(number, line.index(b"train")) for number, line in enumerate(lines, 1) if b"train" in line]
    assert sorted(places_of_train(ast.parse(runnable(cell)))) == written
    assert sorted(places_of_train(Unit("book.ipynb", cell, 1).tree)) == written


@pytest.mark.parametrize(
    "cell",
    ["x = (7\n% 2)\n", "s = '''\n!important\n%time\n'''", "x = (a\n!= b)", "def f(:\n", "ls -= 1", "env |= {\n}"],
)
def test_python_that_looks_like_a_magic_is_left_alone(cell):
    assert runnable(cell) == cell


def test_a_magic_below_newer_syntax_is_still_translated():
    assert runnable("type X = int\n%cd sub").endswith("get_ipython().run_line_magic('cd', 'sub')\n")


def test_what_timeit_assigns_is_not_the_cells():
    assert not places_of_train(Unit("book.ipynb", "%timeit y = train(y)", 1).tree)


def test_an_edit_may_not_spread_a_timed_statement_over_lines(tmp_path):
    workspace = Workspace(tmp_path, {"n.ipynb": b'{"cells": [{"cell_type": "code", "source": "%time if a: b"}]}'})
    with pytest.raises(GradrepairError, match="not valid Python"):
        workspace.apply([Edit("n.ipynb", "%time if a:\n    b\n    c", 1)])
