"""PyTorch's answers to Python's questions. This module implements `state.Library`, which describes each."""

import re

from gradrepair.static._interpreter import unseen
from gradrepair.static._interpreter.graph import Tensor
from gradrepair.static._interpreter.python import calls, names
from gradrepair.static._interpreter.pytorch import (
    backwards,
    layers,
    modules,
    operations,
    optimizers,
    tensors,
    unknown_objects,
)
from gradrepair.static._interpreter.pytorch.externals import call_external as call_external
from gradrepair.static._interpreter.pytorch.tensors import item as item
from gradrepair.static._interpreter.pytorch.tensors import operate as operate
from gradrepair.static._interpreter.pytorch.tensors import rows as rows
from gradrepair.static._interpreter.pytorch.tensors import set_attribute as set_attribute
from gradrepair.static._interpreter.pytorch.tensors import set_item as set_item
from gradrepair.static._interpreter.state import Call
from gradrepair.static._interpreter.values import (
    CONSTANTS,
    MISSING,
    Class,
    Distribution,
    External,
    Instance,
    Optimizer,
    Partial,
    Unknown,
    Value,
    tensors_in,
)

_LOSS = re.compile(r"criterion|loss|objective", re.IGNORECASE)


def call_object(call: Call, callee: Value) -> Value:
    if type(callee) is Instance:
        return calls.call_method(call, callee, "__call__") if callee.cls else layers.call_module(call, callee)
    if type(callee) is Unknown and callee.weight:
        return modules.call_presumed(call, callee.weight)
    return unseen.opaque_call(call, firm=bool(_LOSS.search(names.last_name(call.node))))


def call_method(call: Call, receiver: Value, name: str) -> Value:
    kind = type(receiver)
    if kind is Unknown:
        return unknown_objects.call_method(call, receiver, name)
    if kind is Optimizer:
        return optimizers.call_method(call, receiver, name)
    result = tensors.call_method(call, receiver, name) if kind is Tensor else _call_distribution(call, receiver, name)
    return unseen.opaque_call(call, receiver) if result is MISSING else result


def call_inherited(call: Call, instance: Instance, name: str) -> Value:
    if name == "__init__":
        return layers.initialise(call, instance)
    if name in ("forward", "__call__") and instance.kind:
        return layers.run_layer(call, instance) if name == "forward" else layers.call_module(call, instance)
    result = modules.call_method(call, instance, name) if instance.kind else MISSING
    if result is MISSING and name == "manual_backward":
        return backwards.backward(call)
    return result


def inherit(cls: Class, base: External) -> bool:
    home, _, name = base.name.rpartition(".")
    if home.startswith("torch.nn") and layers.is_module_class(name):
        cls.torch_base = name if cls.torch_base in ("", "Module") else cls.torch_base
    elif name == "Function" and home.startswith("torch.autograd"):
        cls.attributes["apply"] = Partial(External("torch.autograd.Function.apply"), [cls])
    else:
        return False
    return True


def is_instance(value: Value, expected: External) -> Value:
    if expected.name == "torch.Tensor":
        return tensors.is_tensor(value)
    home, _, name = expected.name.rpartition(".")
    if home.startswith("torch.nn") and not name.startswith("_"):
        if type(value) is Instance and not (value.cls and value.cls.foreign):
            return bool(value.kind) and name in ("Module", value.kind)
        if type(value) in CONSTANTS:
            return False
    return MISSING


def attribute(call: Call, value: Tensor | Distribution, name: str) -> Value:
    return (
        tensors.attribute(call, value, name) if isinstance(value, Tensor) else unseen.opaque_call(call.using(), value)
    )


def _call_distribution(call: Call, distribution: Distribution, name: str) -> Value:
    if name == "sample":
        return operations.new_tensor(call.walk)
    if name in ("rsample", "log_prob", "entropy"):
        return operations.combine(call, name, [*distribution.parameters, *tensors_in(call.args)], holds=True)
    return MISSING
