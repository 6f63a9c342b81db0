"""Programs on a GPU get the patches recorded on the CPU. The most telling come first, in case time runs out."""

import os
import subprocess

import pytest

from gradrepair.model import Device, GradrepairError
from platforms.recorded import FIRST_PROGRAMS, GPU_PROGRAMS, assert_gets_its_recorded_patch, name_of
from records import EXAMPLES, sources

pytestmark = pytest.mark.gpu

PATIENCE = 150  # seconds for one run, so that a hang costs one test and not the rest
TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=1")
ON_CUDA = """
    import runpy, torch
    torch.set_default_device("cuda")
    runpy.run_path("train.py", run_name="__main__")
"""


@pytest.fixture
def repair(project, device):
    def on_device(files, command):
        try:
            result = project.repair(files, command, device=Device(device), timeout=PATIENCE)
        except GradrepairError as error:
            error.add_note(error.output)  # what the program printed belongs in the report
            raise
        assert result.device.startswith(device)
        return result

    return on_device


@pytest.mark.parametrize("program", GPU_PROGRAMS, ids=lambda path: path.name)
def test_gpu_work(program, repair, project, device, warm_server):
    """Without gradrepair, too, the program fails unless its fault is silent, and trains once it is repaired."""
    launcher = TORCHRUN if "torch.distributed" in (program / "train.py").read_text() else ()
    command = (warm_server.python, *launcher, "train.py")

    def run_plainly():
        variables = os.environ | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})
        return subprocess.run(
            command, cwd=project.root, env=variables, capture_output=True, text=True, timeout=PATIENCE
        )

    result = repair(sources(program), command)
    assert_gets_its_recorded_patch(program, result)
    before = run_plainly()
    assert (before.returncode == 0) == all(repair.fault.silent for repair in result.repairs), before.stderr
    project.write(result.workspace.changed())
    after = run_plainly()
    assert after.returncode == 0, after.stderr


@pytest.mark.parametrize("program", [*FIRST_PROGRAMS, *EXAMPLES], ids=name_of)
def test_with_cuda_as_the_default_device(program, repair):
    assert_gets_its_recorded_patch(program, repair({**sources(program), "on_cuda.py": ON_CUDA}, ("on_cuda.py",)))
