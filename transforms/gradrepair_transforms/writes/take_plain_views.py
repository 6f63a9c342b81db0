"""Take the pieces of a tensor as ordinary views, which may be written.

PyTorch refuses a write into one of the views that `chunk`, `split` or `unbind` return together, or that a loop over a
tensor yields. Where the write has to reach the whole tensor, the pieces are taken with `tensor_split` or by index.
"""

import ast
from collections.abc import Iterator

from gradrepair.analysis.access import callee, dotted, integer
from gradrepair.analysis.blocks import unused_name
from gradrepair.analysis.torch_names import SPLITS
from gradrepair.analysis.values import assignments
from gradrepair.analysis.views import base, is_function, subject
from gradrepair.analysis.writes import find_writes
from gradrepair.model import Candidate, Fault, FaultKind, Idiom
from gradrepair.source import Rewrite, Unit, Workspace


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    if fault.kind is not FaultKind.VIEW_WRITE:
        return
    for write in find_writes(fault, workspace):
        path = dotted(base(write.target)) if write.target else None
        for statement in assignments(write, path) if path else []:
            rewrite = Rewrite(write.unit)
            if isinstance(statement, ast.For) and dotted(statement.target) and dotted(statement.iter):
                _loop_by_index(rewrite, statement)
            elif isinstance(statement, ast.For) and (whole := _zipped(statement.target, statement.iter, path or "")):
                counter, rows = unused_name(write.unit, "index"), write.unit.source(whole)
                rewrite.replace(whole, f"[{rows}[{counter}] for {counter} in range(len({rows}))]")
            elif isinstance(statement, ast.For | ast.Assign):
                pieces = statement.iter if isinstance(statement, ast.For) else statement.value
                if isinstance(pieces, ast.Call) and (code := _plain_pieces(write.unit, pieces)):
                    rewrite.replace(pieces, code)
            if (edit := rewrite.edit()).text != write.unit.text:
                yield Candidate(f"take {path} as an ordinary view", (edit,), idiom=Idiom.UNUSUAL)


def _loop_by_index(rewrite: Rewrite, loop: ast.For) -> None:
    counter, whole = unused_name(rewrite.unit, "index"), rewrite.source(loop.iter)
    rewrite.insert_before(loop.body[0], f"{rewrite.source(loop.target)} = {whole}[{counter}]")
    rewrite.replace(loop.target, counter)
    rewrite.replace(loop.iter, f"range(len({whole}))")


def _zipped(target: ast.expr, iterable: ast.expr, path: str) -> ast.expr | None:
    """The tensor whose rows `zip` or `enumerate` hands to this name."""
    if not isinstance(target, ast.Tuple):
        is_tensor = dotted(base(iterable)) and callee(iterable) not in SPLITS
        return iterable if is_tensor and dotted(target) == path else None
    if not isinstance(iterable, ast.Call) or callee(iterable) not in ("enumerate", "zip"):
        return None
    names = target.elts[callee(iterable) == "enumerate" :]
    found = (_zipped(name, each, path) for name, each in zip(names, iterable.args, strict=False))
    return next(filter(None, found), None)


def _plain_pieces(unit: Unit, call: ast.Call) -> str | None:
    whole = dotted(subject(call) or call)
    given = [*call.args[is_function(call) :], *(keyword.value for keyword in call.keywords)]
    if not whole:
        return None
    counter, dim = unused_name(unit, "index"), "0"
    if callee(call) == "unbind":
        dim = unit.source(given[0]) if given else dim
        return f"[{whole}.select({dim}, {counter}) for {counter} in range({whole}.size({dim}))]"
    dim = unit.source(given[1]) if len(given) > 1 else dim
    match callee(call), given:
        case "chunk", [count, *_] if integer(count) == 2:  # with more, the two share out a remainder differently
            return f"{whole}.tensor_split(2, dim={dim})"
        case "split", [ast.List(elts=sizes) | ast.Tuple(elts=sizes), *_]:
            ends = (" + ".join(map(unit.source, sizes[:count])) for count in range(1, len(sizes)))
            return f"{whole}.tensor_split([{', '.join(ends)}], dim={dim})"
        case "split", [size, *_] if integer(size) or dotted(size):
            step = unit.source(size)
            return f"{whole}.tensor_split(list(range({step}, {whole}.size({dim}), {step})), dim={dim})"
    return None
