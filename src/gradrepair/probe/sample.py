"""A small program with one fault of each sort, on which gradrepair checks that its probe works with this PyTorch.

It is run like a user's script, from a copy. `gradrepair.run._self_check` knows what each function must show.
"""

from __future__ import annotations

import sys
from typing import Any

sys.path += sys.argv[1:]  # where the user's program found PyTorch
try:
    import torch
except (ImportError, OSError):  # the user's program will say so, if it runs with this Python at all
    sys.exit()


def expect(holds: object, what: str) -> None:
    if not holds:
        raise RuntimeError(what)


def leaf() -> Any:
    return torch.nn.Parameter(torch.ones(2))


def overwritten() -> None:
    weight = leaf()
    hidden = weight.exp()
    hidden += 1
    hidden.sum().backward()
    expect(torch.equal(weight.grad, weight.exp()), "a backward does not get the values that were saved")


def silently_overwritten() -> None:
    weight, scale = leaf(), torch.ones(2)
    loss = (weight * scale).sum()
    scale.data.add_(1)
    loss.backward()
    expect(weight.grad.tolist() == [1, 1], "a write through `.data` reaches the backward")


def inplace_module() -> None:
    layers: Any = torch.nn.Sequential(torch.nn.Sigmoid(), torch.nn.ReLU(inplace=True))
    layers(leaf()).sum().backward()


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Any) -> Any:
        ctx.value = value
        return value * value

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return 2 * ctx.value * gradients[0]


def kept_on_ctx() -> None:
    weight = leaf()
    square: Any = Square
    hidden = weight + 0
    loss = square.apply(hidden).sum()
    hidden.zero_()
    loss.backward()
    expect(weight.grad.tolist() == [2, 2], "a custom Function does not get the values that it kept")


def second_name() -> None:
    weight, index = leaf(), 0
    alias = weight
    alias[index] = 0
    expect((weight.tolist(), alias.tolist()) == ([1, 1], [0, 1]), "a write through a second name reaches the leaf")
    alias.sum().backward()


def second_backward() -> None:
    hidden = leaf().exp()
    hidden.sum().backward()
    hidden.mean().backward()


def target_made_once() -> None:
    weight = leaf()
    optimizer = torch.optim.SGD([weight], lr=0.1)
    target = weight.sum() * weight[:1] * torch.ones(3)
    for _ in range(2):
        optimizer.zero_grad()
        (weight.mean() - target).pow(2).mean().backward(retain_graph=True)
        optimizer.step()


def carried_state() -> None:
    weight, state = leaf(), torch.ones(2)
    optimizer = torch.optim.SGD([weight], lr=0.1)
    for _ in range(2):
        state = state * weight
        optimizer.zero_grad()
        state.sum().backward()
        optimizer.step()


def piece_of_a_split() -> None:
    piece = (leaf() * 2).chunk(2)[0]
    piece += 1


overwritten()
silently_overwritten()
inplace_module()
kept_on_ctx()
second_name()
second_backward()
target_made_once()
carried_state()
print("the probe hears", 42)
piece_of_a_split()  # last, since the probe ends the run here
