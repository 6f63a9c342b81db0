import ast
import textwrap

import pytest

from gradrepair.analysis.access import assigned, mutated, occurrences, reads
from gradrepair.analysis.flow import flow_of
from gradrepair.source import Unit


class Program:
    """Statements are named by their line, from 1."""

    def __init__(self, source):
        self.unit = Unit("/project/train.py", textwrap.dedent(source).lstrip("\n"))

    def __getitem__(self, line):
        return next(each for each in ast.walk(self.unit.tree) if isinstance(each, ast.stmt) and each.lineno == line)

    def ask(self, question, line, *arguments, **keywords):
        flow = flow_of(self.unit, self[line])
        return [each.lineno for each in getattr(flow, question)(self[line], *arguments, **keywords)]


@pytest.mark.parametrize(
    ("code", "everything", "with_graph"),
    [
        ("y = self.net(x.detach()) + b", {"self.net", "x.detach", "b"}, {"self.net", "b"}),
        ("y = [f(each) for each in xs]", {"f", "xs"}, {"f", "xs"}),
        ("y = [x for x in x]", {"x"}, {"x"}),
        ("y = lambda a: a + b", {"b"}, {"b"}),
        ("total += loss.item()", {"total", "loss.item"}, {"total"}),
        ("y = a.data.mean() * self.data", {"a.data.mean", "self.data"}, {"self.data"}),
        ("print(f'{loss}', a > b)", {"print", "loss", "a", "b"}, set()),
        ("y = pool.sample(8) + normal.sample()", {"pool.sample", "normal.sample"}, {"pool.sample"}),
    ],
)
def test_reads(code, everything, with_graph):
    tree = ast.parse(code)
    assert (reads(tree), reads(tree, graph=True)) == (everything, with_graph)


@pytest.mark.parametrize(
    ("code", "replaced", "changed"),
    [
        ("y, (self.h, *c) = f()", {"y", "self.h", "c"}, set()),
        ("y = [k for k in ks]", {"y"}, set()),
        ("self.states[k].h = v", set(), {"self.states"}),
        ("losses.append(x.mul_(2))", set(), {"losses", "x"}),
        ("scaler.unscale_(opt); nn.utils.clip_grad_norm_(ps, 1)", set(), set()),
    ],
)
def test_bindings(code, replaced, changed):
    tree = ast.parse(code)
    assert (assigned(tree), mutated(tree)) == (replaced, changed)


def test_occurrences_are_the_reads_that_carry_gradient():
    statement = ast.parse("h = f(h.view(-1), h.detach(), h.shape, g.h, h)").body[0]
    assert [node.col_offset for node in occurrences(statement, "h")] == [6, 44]


LOOP = Program("""
    h = start()
    for x in data:
        if fresh:
            h = zeros()
        out, h = cell(x, h)
        if skip:
            continue
        with no_grad():
            shown = out * 2
        loss = f(out, shown)
        loss.backward()
        out = None
    report(h, out)
""")


def test_definitions_come_through_branches_and_around_loops():
    assert LOOP.ask("definitions", 5, "h") == [1, 4, 5]
    assert LOOP.ask("definitions", 10, "out") == [5]
    assert LOOP.ask("definitions", 13, "out") == [5, 12]


def test_uses_end_where_the_name_is_replaced():
    assert LOOP.ask("uses", 5, "out") == [9, 10, 13]
    assert LOOP.ask("uses", 5, "out", graph=True) == [10, 13]
    assert LOOP.ask("uses", 4, "h") == [5]


def test_feeding_is_the_whole_way_to_a_backward():
    assert LOOP.ask("feeding", 11) == [1, 2, 4, 5, 9, 10, 11]


def test_return_break_and_handlers():
    program = Program("""
        def f():
            a = 1
            while True:
                try:
                    a = g()
                except Error:
                    return a
                if a:
                    break
                a = 3
            use(a)
    """)
    assert program.ask("definitions", 7, "a") == [2, 10]
    assert program.ask("definitions", 11, "a") == [2, 5, 10]


def test_calls_count_as_what_they_read_and_change():
    program = Program("""
        class Model:
            def forward(self):
                noise = draw()
                self.fake = self.generator(noise)
            def loss(self):
                return self.critic(self.fake)
            def train(self):
                self.forward()
                self.other = 1
                self.loss().backward()
    """)
    assert program.ask("sources", 10) == [8]


def test_dependence_ignores_the_variables_of_inner_loops():
    program = Program("""
        for p in critic:
            p -= p.grad
        for p in actor:
            p -= rate * p.grad
        rate = rate / 2
    """)
    flow = flow_of(program.unit, program[1])
    assert not flow.depends(program[3], program[1])
    assert flow.depends(program[5], program[3])
