"""Turn `x[mask] = 0` into `x = x.masked_fill(mask, 0)`, and other writes through a mask or an index likewise.

| Write | Becomes |
|---|---|
| `x[mask] = 0` | `x = x.masked_fill(mask, 0)` |
| `x[mask] = y[mask]` | `x = torch.where(mask, y, x)` |
| `x[mask] *= 2` | `x = torch.where(mask, x * 2, x)` |
| `x[:, columns] = 0` | `x = x.index_fill(1, columns, 0)` |
| `x[rows, columns] = y` | `x = x.index_put((rows, columns), y)` |
"""

import ast
from collections.abc import Iterator

from gradrepair.analysis.access import callee
from gradrepair.analysis.indexing import Indexing, assigned_through
from gradrepair.analysis.writes import Write, find_writes
from gradrepair.model import Candidate, Fault, FaultKind, Idiom
from gradrepair.source import Rewrite, Workspace
from gradrepair_transforms._helpers.code import brief, new_value, receiver
from gradrepair_transforms._helpers.writes.later_reads import can_rebind
from gradrepair_transforms._helpers.writes.masks import is_mask, is_scalar, may_be_tensor, unmasked

_Statement = ast.Assign | ast.AugAssign


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    for write in find_writes(fault, workspace):
        statement, index = write.node, assigned_through(write.node)
        if not isinstance(statement, _Statement) or not index or not can_rebind(write, index.tensor):
            continue
        if fault.silent or not all(may_be_tensor(write, pick) for pick in index.picks):
            continue
        for place, code in enumerate(_new_tensors(write, statement, index)):
            rewrite = Rewrite(write.unit)
            code = f"{rewrite.torch_name()}.{code}" if code.startswith("where(") else code
            rewrite.replace(statement, f"{write.unit.source(index.tensor)} = {code}")
            method = callee(ast.parse(code, mode="eval").body)
            plain = place == 0 and fault.kind is not FaultKind.LEAF_WRITE
            summary = f"build a new {brief(index.tensor)} with {method}"
            yield Candidate(summary, (rewrite.edit(),), idiom=Idiom.PLAIN if plain else Idiom.UNUSUAL)


def _new_tensors(write: Write, statement: _Statement, index: Indexing) -> Iterator[str]:
    unit, pick = write.unit, index.picks[0]
    tensor, value, chosen = unit.source(index.tensor), new_value(unit, statement), unit.source(pick)
    scalar = isinstance(statement, ast.Assign) and is_scalar(write, statement.value)
    mask = is_mask(write, pick) if len(index.picks) == 1 else False
    if mask is not False and index.dim in (0, -1):
        # Indexing lines a mask up with the first dimensions; these functions line it up with the last.
        if scalar:
            yield f"{tensor}.masked_fill({chosen}, {value})"
            if index.dim == 0 and tensor not in chosen:
                yield f"{tensor}.masked_fill({receiver(unit, pick)}.unsqueeze(-1), {value})"
        elif whole := unmasked(write, statement):
            yield f"where({chosen}, {whole}, {tensor})"
        elif isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Attribute):  # a setting, most often
            yield f"{tensor}.masked_fill({chosen}, {value})"
    if scalar and len(index.picks) == 1 and not mask:
        yield f"{tensor}.index_fill({index.dim}, {chosen}, {value})"
    elif index.dim == 0:
        picks = ", ".join(map(unit.source, index.picks)) + "," * (len(index.picks) == 1)
        yield f"{tensor}.index_put(({picks}), {f'{tensor}.new_tensor({value})' if scalar else value})"
