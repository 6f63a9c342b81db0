"""Importing this makes the device of device.cpp, compiled to device.so beside this file, the default."""

import contextlib
import ctypes
import types
from pathlib import Path

import torch

torch.ops.load_library(Path(__file__).with_name("device.so"))
take_peak = ctypes.CDLL(str(Path(__file__).with_name("device.so"))).take_peak
torch.utils.rename_privateuse1_backend("simulated")
backend = types.ModuleType("simulated")
vars(backend).update(
    is_available=lambda: True,
    is_initialized=lambda: True,
    current_device=lambda: 0,
    device_count=lambda: 1,
    manual_seed_all=lambda seed: None,  # it draws from the CPU's generator
    get_rng_state=lambda device=None: torch.get_rng_state(),
    set_rng_state=lambda state, device=None: None,
    get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
    device=lambda index: contextlib.nullcontext(),
    _is_in_bad_fork=lambda: False,
)
torch._register_device_module("simulated", backend)


def biased(gates, bias):
    return gates if bias is None else gates + bias


def lstm_cell(from_input, from_state, cell, input_bias=None, state_bias=None):
    gates = biased(from_input, input_bias) + biased(from_state, state_bias)
    write, keep, content, show = gates.chunk(4, 1)
    cell = keep.sigmoid() * cell + write.sigmoid() * content.tanh()
    return show.sigmoid() * cell.tanh(), cell, gates


def gru_cell(from_input, from_state, state, input_bias=None, state_bias=None):
    new, old = biased(from_input, input_bias).chunk(3, 1), biased(from_state, state_bias).chunk(3, 1)
    reset, keep = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
    return keep * state + (1 - keep) * (new[2] + reset * old[2]).tanh(), from_input


# Off the CPU, PyTorch calls these fused kernels, and the CPU has none to fall back on.
kernels = torch.library.Library("aten", "IMPL")
for key in ("PrivateUse1", "AutogradPrivateUse1"):
    kernels.impl("_thnn_fused_lstm_cell", lstm_cell, key)
    kernels.impl("_thnn_fused_gru_cell", gru_cell, key)

torch.set_default_device("simulated")
