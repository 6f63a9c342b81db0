"""What to call in place of PyTorch's trailing-underscore methods and functions."""

import ast

from gradrepair.analysis.access import callee, dotted
from gradrepair.analysis.torch_names import IN_PLACE_DRAWS
from gradrepair.analysis.views import base, is_in_place_name, subject
from gradrepair.source import Rewrite
from gradrepair_transforms._helpers.code import receiver

_FROM_NOTHING = {"zero_": "zeros_like", "zeros_": "zeros_like", "ones_": "ones_like"}
_STANDARD_DRAWS = {"normal_": "randn_like", "uniform_": "rand_like"}
_FILLS = frozenset({"fill_", "constant_"})
_WITHOUT_TWIN = frozenset({"apply_", "fill_diagonal_", "map_", "requires_grad_", "resize_", "resize_as_", "set_"})


def has_twin(call: ast.AST) -> bool:
    name = callee(call)
    if not isinstance(call, ast.Call) or not is_in_place_name(name) or name in _WITHOUT_TWIN or not subject(call):
        return False
    if name in _FROM_NOTHING or name in _FILLS or name in IN_PLACE_DRAWS:
        return True
    # The twin of a function that was imported by name has not been, and `nn.init` has no twins.
    return isinstance(call.func, ast.Attribute) and "init" not in (dotted(call.func.value) or "").split(".")


def call_twin(rewrite: Rewrite, call: ast.Call) -> None:
    """Make a call for which `has_twin` holds return a new tensor."""
    name, tensor = callee(call), subject(call)
    assert tensor
    like = rewrite.source(tensor)
    values = [each for each in (*call.args, *(keyword.value for keyword in call.keywords)) if each is not tensor]
    if name in _FROM_NOTHING or (name in _STANDARD_DRAWS and not values):
        rewrite.replace(call, f"{rewrite.torch_name()}.{(_FROM_NOTHING | _STANDARD_DRAWS)[name]}({like})")
    elif name in _FILLS and values:
        rewrite.replace(call, f"{rewrite.torch_name()}.full_like({like}, {rewrite.source(values[0])})")
    elif name in IN_PLACE_DRAWS:
        rewrite.replace(tensor, f"{rewrite.torch_name()}.empty_like({like})")
    elif name == "copy_" and values:
        is_new = isinstance(base(values[0]), ast.BinOp | ast.Call)
        rewrite.replace(call, rewrite.source(values[0]) if is_new else f"{receiver(rewrite.unit, values[0])}.clone()")
    else:
        rewrite.replace(call.func, rewrite.source(call.func).removesuffix("_"))
