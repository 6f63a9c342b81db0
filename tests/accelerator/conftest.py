"""Runs one program's text on the CPU, on the simulated device, or, as a test marked gpu, on CUDA."""

import subprocess
import textwrap

import pytest

from gradrepair.model import Options, Target

SIMULATED = """\
import sys
sys.path.append("site-packages")
import simulated
torch.set_default_device(None)
"""
GPU = pytest.param("gpu", marks=pytest.mark.gpu)


class Machine:
    """Each program begins with `torch`, `nn` and the name `DEVICE`."""

    def __init__(self, request):
        self._project = request.getfixturevalue("project")
        self._server = request.getfixturevalue("warm_server")
        self._python = request.config.option.python
        self.device = request.getfixturevalue("device") if request.param == "gpu" else request.param
        self._start = f"import torch\nfrom torch import nn\nDEVICE = {self.device!r}\n"
        if self.device == "simulated":
            self._project.write(request.getfixturevalue("simulated_device"))
            self._start += SIMULATED

    def repair(self, program, **options):
        return self._project.repair(self._whole(program), **options)

    def explain(self, program, **options):
        return self._project.explain(self._whole(program), **options)

    def judge(self, program, patched, **options):
        return self._project.judge(self._whole(program), self._whole(patched), **options)

    def printed(self, program, plan=None, **options):
        """The lines that one run under the probe prints. It must end well."""
        root = self._project.root
        self._project.write(self._whole(program))
        with self._server.launcher(Target(("train.py",), root, root, self._python), Options(**options)) as launcher:
            outcome = launcher.run({}, {"backwards": 1000, **(plan or {})})
        assert (outcome.status, outcome.failure) == (0, ""), outcome.output
        return outcome.output.splitlines()

    def printed_unobserved(self, program):
        """The lines that the program prints without gradrepair."""
        self._project.write(self._whole(program))
        ran = subprocess.run([self._python, "train.py"], cwd=self._project.root, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout.splitlines()

    def line_of(self, program, text):
        return self._whole(program).partition(text)[0].count("\n") + 1

    def _whole(self, program):
        return self._start + textwrap.dedent(program)


@pytest.fixture(params=["cpu", GPU])
def machine(request):
    """The CPU, and the GPU as its twin."""
    return Machine(request)


@pytest.fixture(params=["simulated", GPU])
def accelerator(request):
    """For what shows only off the CPU."""
    if request.param == "gpu" and request.getfixturevalue("device") == "cpu":
        pytest.skip("shows only off the CPU")
    return Machine(request)


@pytest.fixture(params=["cpu", "simulated", GPU])
def any_machine(request):
    """For what takes one way on the CPU, and another off it."""
    return Machine(request)


@pytest.fixture(params=[GPU])
def gpu(request, device):
    """For what shows only with CUDA's own kernels."""
    if device == "cpu":
        pytest.skip("needs CUDA's own kernels")
    return Machine(request)


@pytest.fixture(params=["cpu"])
def cpu(request):
    """For a program that imitates CUDA."""
    return Machine(request)
