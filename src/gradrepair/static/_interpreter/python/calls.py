"""Works out what a call calls, and hands it on."""

import ast

from gradrepair.static._interpreter import unseen
from gradrepair.static._interpreter.graph import Tensor
from gradrepair.static._interpreter.python import containers, functions, names, objects
from gradrepair.static._interpreter.state import Call, Frame
from gradrepair.static._interpreter.values import (
    MISSING,
    Class,
    Dict,
    Distribution,
    External,
    Function,
    Instance,
    List,
    Optimizer,
    Partial,
    Super,
    Unknown,
    Value,
)


def evaluate_call(frame: Frame, node: ast.Call) -> Value:
    function = node.func
    is_method = type(function) is ast.Attribute
    target = frame.evaluate(function.value if type(function) is ast.Attribute else function)
    call = Call(frame, node, [], {})
    for argument in node.args:
        if type(argument) is not ast.Starred:
            value = frame.evaluate(argument)
            if not call.open:
                call.args.append(value)
        else:
            _spread(call, frame.evaluate(argument.value))
    for keyword in node.keywords:
        value = frame.evaluate(keyword.value)
        if keyword.arg:
            call.kwargs[keyword.arg] = value
        elif type(value) is Dict:
            call.kwargs.update((key, argument) for key, argument in value.items.items() if type(key) is str)
            call.open = call.open or not value.exact
        else:
            call.open = True
    return call_method(call, target, names.last_name(function)) if is_method else call_value(call, target)


def call_value(call: Call, callee: Value) -> Value:
    kind = type(callee)
    if kind is Function:
        return functions.call_function(call, callee)
    if kind is External:
        return call.walk.library.call_external(call, callee.name)
    if kind is Partial:
        inner = call.with_args([*callee.args, *call.args])
        inner.kwargs = callee.kwargs | call.kwargs
        return call_value(inner, callee.function)
    if kind is Instance and not callee.kind:
        return call_method(call, callee, "__call__")
    if kind is Class:
        return instantiate(call, callee)
    return call.walk.library.call_object(call, callee)


def call_method(call: Call, receiver: Value, name: str) -> Value:
    kind = type(receiver)
    if kind is External:
        return call.walk.library.call_external(call, f"{receiver.name}.{name}")
    if kind is Instance or kind is Super:
        return _call_instance_method(call, receiver, name)
    if kind is Tensor or kind is Unknown or kind is Optimizer or kind is Distribution:
        return call.walk.library.call_method(call, receiver, name)
    if kind is List or kind is Dict:
        result = containers.call_method(call, receiver, name)
        return unseen.opaque_call(call, receiver) if result is MISSING else result
    if kind is str:
        return getattr(receiver, name)() if name in ("lower", "upper") else Unknown()
    return call_value(call, objects.attribute(call, receiver, name))


def instantiate(call: Call, cls: Class) -> Instance:
    constructor = objects.find_member(cls, "__init__")
    instance = Instance(cls, cls.torch_base)
    if constructor is not MISSING:
        call_value(call.with_args([instance, *call.args]), constructor)
    elif instance.kind:
        call.walk.library.call_inherited(call, instance, "__init__")
    else:
        bodies = (base.node.body for base in reversed(objects.ancestry(cls)))
        fields = [line.target for body in bodies for line in body if isinstance(line, ast.AnnAssign)]
        known = [field.id for field in fields if isinstance(field, ast.Name)]
        instance.attributes = {name: Unknown() for name in known if call.open}
        instance.attributes |= dict(zip(known, call.args, strict=False)) | call.kwargs
    return instance


def _spread(call: Call, value: Value) -> None:
    source = containers.elements(call, value)
    is_layers = type(value) in (List, Instance) and all(type(item) is Instance for item in source.items)
    if source.exact or is_layers:
        call.args += [] if call.open else source.items
    else:
        call.open = True


def _call_instance_method(call: Call, receiver: Instance | Super, name: str) -> Value:
    if isinstance(receiver, Super):
        instance = receiver.instance
        member = objects.bind(call, objects.find_member(instance.cls or receiver.after, name, receiver.after), instance)
    else:
        instance, member = receiver, objects.own_attribute(call, receiver, name)
    if member is not MISSING:
        return call_value(call, member)
    result = call.walk.library.call_inherited(call, instance, name)
    if result is MISSING:
        if instance.cls and instance.cls.foreign and not name.startswith("log"):
            objects.forget_state(instance)
        return call_value(call, Unknown())
    return result
