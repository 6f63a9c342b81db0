"""Makes a GPU's kernels repeatable, also those that deterministic mode leaves alone, without changing what is saved."""

from __future__ import annotations

import functools
import re
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from .. import internals
from . import generators
from .deterministic_mode import mode
from .patching import Function, wrap

_ATTENTION = re.compile(r"(Flash|Efficient)Attention\w*Backward")
_INTERPOLATION = re.compile(r"Upsample(Linear|Bilinear|Bicubic|Trilinear)\w*Backward0")
_PADDING = re.compile(r"(Replication|Reflection)Pad([123])DBackward0")
_choosing_attention = threading.RLock()  # the choice is a global setting, and DataParallel's replicas are threads


def install() -> None:
    mode.install()
    if internals.built_for_gpu() and hasattr(torch.backends.cuda, "enable_cudnn_sdp"):  # from 2.3
        builtin = torch.nn.functional.scaled_dot_product_attention
        wrapper = wrap(torch.nn.functional, builtin.__name__, _attend)
        internals.replace_nn_function(wrapper)
        internals.keep_scriptable(wrapper, builtin)


@contextmanager
def repeatable(nodes: Iterable[Any]) -> Iterator[None]:
    """For the length of a backward through these nodes."""
    with ExitStack() as undo:
        undo.callback(mode.set_strict, False)
        for node in nodes:
            kind: type = type(node)
            for handle in steady(node) if (steady := _steadier(kind)) else ():
                undo.callback(handle.remove)
        yield


@functools.cache
def _steadier(kind: type) -> Function | None:
    """The function that hooks a node of this kind, if it needs one."""
    if issubclass(kind, torch.autograd.function.BackwardCFunction):
        return None
    if _ATTENTION.search(kind.__name__):
        return _run_strictly
    if _INTERPOLATION.match(kind.__name__):
        return lambda node: _add_up_on_host(node, lambda gradient, _: node(gradient))
    if padding := _PADDING.match(kind.__name__):
        kernel = getattr(torch.ops.aten, f"{padding[1].lower()}_pad{padding[2]}d_backward")
        return lambda node: _add_up_on_host(
            node, lambda gradient, shape: kernel(gradient, gradient.new_empty(shape), internals.padding_of(node))
        )
    return None


def _run_strictly(node: Any) -> list[Any]:
    """Attention has a deterministic backward, but takes it only where anything else would be an error."""
    return [
        node.register_prehook(lambda _: mode.set_strict(True)),
        node.register_hook(lambda *_: mode.set_strict(False)),
    ]


def _add_up_on_host(node: Any, backward: Function) -> list[Any]:
    """These kernels add with atomics, in any order. They need no saved values, so the CPU can do the sum again."""

    def replace(outgoing: Sequence[Any], incoming: Sequence[Any]) -> tuple[torch.Tensor] | None:
        (unsteady,), (gradient,) = outgoing, incoming
        if type(unsteady) is not torch.Tensor or unsteady.is_cpu or gradient is None:
            return None
        on_host = gradient.cpu().to(torch.promote_types(gradient.dtype, torch.float32))
        return (backward(on_host, unsteady.shape).to(unsteady.dtype).to(unsteady.device),)

    return [node.register_hook(replace)]


def _attend(attend: Function, /, *args: Any, **kwargs: Any) -> Any:
    """cuDNN's attention has no deterministic backward, so it gives way to a fused kernel that has, where one fits."""
    query = args[0] if args else kwargs.get("query")
    if type(query) is not torch.Tensor or query.is_nested or not torch.is_grad_enabled():
        return attend(*args, **kwargs)
    with _choosing_attention:
        undo_draws = generators.remember(query.device)
        result = attend(*args, **kwargs)
        if "CudnnAttention" not in type(result.grad_fn).__name__:
            return result
        undo_draws()
        try:
            with _without_cudnn_and_math():
                other = attend(*args, **kwargs)
        except RuntimeError:  # no such kernel takes these arguments, or the program has ruled them out
            undo_draws()
            return attend(*args, **kwargs)
        # With other strides, a later `view` could fail, or a `reshape` could copy where the program's does not.
        return other if _layout(other) == _layout(result) else result


def _layout(tensor: torch.Tensor) -> list[int]:
    return [stride for size, stride in zip(tensor.shape, tensor.stride()) if size > 1]


@contextmanager
def _without_cudnn_and_math() -> Iterator[None]:
    """The unfused kernel saves other tensors, and needs memory that grows with the square of the length."""
    backends: Any = torch.backends.cuda
    cudnn, math = backends.cudnn_sdp_enabled(), backends.math_sdp_enabled()
    backends.enable_cudnn_sdp(False)
    backends.enable_math_sdp(False)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # one for each kernel that does not fit
            yield
    finally:
        backends.enable_cudnn_sdp(cudnn)
        backends.enable_math_sdp(math)
