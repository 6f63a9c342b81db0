"""Half-typed and bizarre code. The walk must end, and without an error of its own."""

import ast
import random
import re

import pytest

from gradrepair.source import Workspace
from gradrepair.static import check_file
from static_programs import HEADER, PROGRAMS

FAULT = "\nclass Gate(nn.Module):\n    def forward(self, x):\n        y = x.exp()\n        y += 1\n        return y\n"
BIZARRE = {
    "endless loop": "while True:\n    x += 1",
    "endless recursion": "def f(t):\n    return f(t) + f(t)\nf(x)",
    "recursion over the unknown": "def f(t):\n    for part in t.parts:\n        f(part)\nf(tree)",
    "deep loops": "".join(f"{' ' * n}for i{n} in range(3):\n" for n in range(18)) + " " * 18 + "x += 1",
    "huge numbers": "n = 9\n" + "n = n * n\n" * 80 + "m = 10**10**10 + (1 << 10**12)\nfor i in range(10**30): x += i",
    "huge containers": "t, s, l = (x,), 'a', [x]\n"
    + "t, s, l = (t,) * 8, s + s, l + l\n" * 80
    + "print(t, [0] * 10**12)",
    "a list in itself": "l = []\nl.append(l)\ntorch.stack(l)\ncopy.deepcopy(l)\nfor e in l: l.append(e)",
    "a module in itself": "net = nn.Sequential()\nnet.append(net)\nnet.parameters()\nnet(x)",
    "a class that is its own base": "class A(A):\n    def forward(self, x):\n        x += super().forward(x)\nA()(x)",
    "a long sum": "print(" + " + ".join(["x"] * 900) + ")",
    "jumps out of place": "print(x)\nbreak\ncontinue\nreturn\nyield x\nawait x",
    "calls without arguments": "\n".join(
        f"{name}()"
        for name in (
            *("range", "zip", "map", "sum", "len", "super", "getattr", "isinstance", "enumerate", "dict", "type"),
            *("torch.add", "torch.max", "torch.cat", "torch.einsum", "F.dropout", "x.chunk", "x.add_", "x.to", "first"),
            *("nn.Parameter", "nn.ModuleList", "nn.Sequential()", "torch.optim.SGD", "torch.autograd.grad", "[].pop"),
            *("[].append", "[].extend", "{}.get", "first.register_buffer", "first.apply", "functools.partial()"),
        )
    ),
}


@pytest.mark.parametrize("name", BIZARRE)
def test_bizarre_code_does_not_hide_a_fault_beside_it(name, root):
    source = HEADER + BIZARRE[name] + FAULT
    findings = check_file("train.py", Workspace(root, {"train.py": source.encode()}))
    assert [finding.site.line for finding in findings] == [source.count("\n") - 1]


def mistyped(source, rng):
    """The source with one word or bracketed part dropped, or swapped for another of its own."""
    parts = [match.span() for match in re.finditer(r"\w+", source)]
    parts += [match.span(1) for match in re.finditer(r"[(\[]([^()\[\]\n]*)", source)]
    (start, end), (first, last) = rng.choice(parts), rng.choice(parts)
    return source[:start] + rng.choice(["", "None", "()", source[first:last], source[first:last]]) + source[end:]


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.slow
def test_mistyped_code_neither_crashes_nor_floods(name, root):
    rng, checked = random.Random(name), 0
    while checked < 20:
        source = HEADER + mistyped(mistyped(PROGRAMS[name], rng), rng)
        try:
            ast.parse(source)
        except SyntaxError:
            continue
        checked += 1
        assert len(check_file("train.py", Workspace(root, {"train.py": source.encode()}))) <= 3, source
