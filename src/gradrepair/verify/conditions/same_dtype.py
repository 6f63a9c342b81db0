"""`h *= mask` keeps the dtype of `h`, and `h = h * mask` takes the wider of the two: no path may have two dtypes."""

import ast
import re
from collections.abc import Iterator

from gradrepair.analysis.access import callee, container, dotted, inside, reads, root
from gradrepair.analysis.callables import Layer
from gradrepair.analysis.changes import nodes_of
from gradrepair.analysis.containers import values_given
from gradrepair.analysis.dtypes import is_autocast, is_complex64, other_dtypes
from gradrepair.analysis.indexing import is_number
from gradrepair.analysis.views import base
from gradrepair.analysis.writes import flag_of
from gradrepair.verify.conditions import Patch, Refusal, place_name
from gradrepair.verify.conditions._writes import Change, LostWrite, change_of

# Their twins keep the dtype of the tensor, or refuse an argument of another one just as they do.
_KEEP_THE_DTYPE = frozenset(
    """
    addbmm_ addmm_ baddbmm_ cumprod_ cumsum_ fill_ index_add_ index_copy_ index_fill_ index_put_ masked_fill_
    masked_scatter_ scatter_ scatter_add_ squeeze_ swapaxes_ transpose_ tril_ triu_ unsqueeze_
    """.split()  # noqa: SIM905
)
_KEEPS_ITS_INPUTS_DTYPE = re.compile(
    r"Linear|(Conv|ConvTranspose|BatchNorm)\dd|(Group|Layer)Norm|Dropout(\dd)?"
).fullmatch


def refusals(patch: Patch) -> Iterator[Refusal]:
    change = change_of(patch)
    for write in change.lost_writes if change.write_faults else ():
        operands = [each for each in write.operands if not _is_plain_number(change, each)]
        if not operands or _keeps_the_dtype(write) or _casts(write):
            continue
        name = container(base(write.target)) or ""
        paths = {path for each in operands for path in reads(each) if root(path) not in ("torch", "F")}
        paths -= {path for each in operands for path in _layers_called_in(change, each)}
        from_itself = all(inside(path, name) for path in paths) and "." not in name
        sources = list(other_dtypes(change.aliases_before.callables))
        if _is_arithmetic(write) and all(map(is_complex64, sources)):
            continue  # a complex64 tensor stays one, and PyTorch refuses to compute one into a real tensor
        for source in sources:
            if (is_autocast(source) or not from_itself) and not _was_tried(change, source, write):
                place = place_name(change.before.site(source), patch.before)
                yield Refusal(
                    change.before.site(write.node),
                    f"no longer keeps the dtype of `{ast.unparse(base(write.target))}`, and {place} "
                    "brings in another dtype on a path that no run is known to have taken",
                )
                break


def _keeps_the_dtype(write: LostWrite) -> bool:
    return isinstance(write.node, ast.Call) and (callee(write.node) in _KEEP_THE_DTYPE or bool(flag_of(write.node)))


def _is_arithmetic(write: LostWrite) -> bool:
    return isinstance(write.node, ast.AugAssign) or callee(write.node) in ("add_", "div_", "mul_", "sub_")


def _layers_called_in(change: Change, operand: ast.expr) -> Iterator[str]:
    """Layers of `torch.nn` that give the dtype of their input, or refuse it. A hook could convert it."""
    if change.before.files_with(r"register_\w*forward\w*_hook"):
        return
    for call in (node for node in ast.walk(operand) if isinstance(node, ast.Call)):
        things = change.aliases_before.callables.called_by(call)
        if all(isinstance(thing, Layer) and _KEEPS_ITS_INPUTS_DTYPE(thing.kind) for thing in things):
            yield dotted(call.func) or ""


def _is_plain_number(change: Change, node: ast.expr, depth: int = 2) -> bool:
    """A Python number leaves a tensor's dtype as it is."""
    match node:
        case ast.BinOp(left=left, right=right):
            return all(_is_plain_number(change, side, depth) for side in (left, right))
        case ast.Call(func=ast.Attribute(value=ast.Name(id="math")) | ast.Name(id="len")):
            return True
        case ast.Call(func=ast.Attribute(attr="size" | "numel" | "item")) | ast.Subscript(ast.Attribute(attr="shape")):
            return True
    values = values_given(change.before, node) if depth else []
    return is_number(node) or (bool(values) and all(_is_plain_number(change, each, depth - 1) for each in values))


def _casts(write: LostWrite) -> bool:
    """The new code converts the result back."""
    name = ast.unparse(base(write.target))
    spellings = (f".to({name}.dtype)", f".to(dtype={name}.dtype)", f".to({name})", f".type_as({name})")
    values = (node.value for node in nodes_of(write.hunk.added) if isinstance(node, ast.Assign))
    return any(isinstance(value, ast.Call) and ast.unparse(value).endswith(spellings) for value in values)


def _was_tried(change: Change, source: ast.AST, write: LostWrite) -> bool:
    """The runs compared the two programs with this dtype in effect, whatever the options."""
    project, reach = change.before, change.reach
    if not reach.surely_ran(write.statement):
        return False
    parent = project.parent(source)
    if isinstance(source, ast.Call) and is_autocast(source):
        settings = [keyword.value for keyword in source.keywords if keyword.arg == "enabled"]
        if not all(isinstance(setting, ast.Constant) for setting in settings):
            return False
        if isinstance(parent, ast.withitem) and reach.is_on_a_stack(project.statement(source)):
            return True
    is_used_here = isinstance(parent, ast.Call | ast.keyword | ast.withitem) or isinstance(
        source, ast.Call | ast.keyword
    )
    is_an_option = callee(source) == "getattr" or any(
        callee(each) == "add_argument" for each in project.ancestors(source)
    )
    if isinstance(source, ast.keyword) and not isinstance(source.value, ast.Constant):
        return False
    return reach.finished and is_used_here and not is_an_option and reach.surely_ran(source)
