import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from gradrepair.run import _watch

# A daemon that has left its parent, its session and SIGTERM behind. Each process prints its pid.
LINGERS = """
    import os, signal, time
    reading, writing = os.pipe()
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            os.write(writing, str(os.getpid()).encode())
            time.sleep(600)
        os._exit(0)
    with open("half.txt", "w") as file:
        file.write("half")
        file.flush()
        os.write(1, b"%d %s\\n" % (os.getpid(), os.read(reading, 99)))
        time.sleep(600)
"""
DRIVER = """
import sys
from pathlib import Path
from gradrepair.model import Options, Target
from gradrepair.run import Launcher
with Launcher(Target(("train.py",), Path(), Path(), sys.executable), Options()) as launcher:
    launcher.run({}, {}, on_output=lambda text: print(text, end="", flush=True))
"""


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.fixture
def late_once_it_prints(monkeypatch):
    """An `on_output` that lets an hour pass, so that the time-out comes when the program is ready for it."""
    clock = SimpleNamespace(ahead=0, sleep=time.sleep, monotonic=lambda: time.monotonic() + clock.ahead)
    monkeypatch.setattr(_watch, "time", clock)
    monkeypatch.setattr(_watch, "_STACK_PATIENCE", 120)
    return lambda text: setattr(clock, "ahead", 3600)


def test_a_hang_is_named_with_its_place_and_leaves_no_process(programs, late_once_it_prints):
    source = LINGERS.replace("os.setsid()", "os.setsid(); os.close(2)")
    outcome = programs.launcher(source).run({}, {}, on_output=late_once_it_prints)
    assert (outcome.timed_out, outcome.status) == (True, None)
    assert outcome.failure.startswith("the program timed out after 600 s, at train.py:1")
    assert not any(is_running(pid) for pid in outcome.output.split()[:2])


def test_a_program_that_ignores_sigterm_is_killed(programs):
    launcher = programs.launcher("import signal, time; signal.signal(15, signal.SIG_IGN); print(1); time.sleep(600)")
    printed = []
    outcome = launcher.run({}, {}, on_output=printed.append, cancelled=lambda: bool(printed))
    assert (outcome.failure, outcome.timed_out) == ("the run was cancelled", False)


@pytest.mark.parametrize(("number", "cold"), [(signal.SIGINT, "1"), (signal.SIGTERM, "1"), (signal.SIGKILL, "")])
def test_nothing_is_left_after_a_signal(programs, tmp_path, number, cold):
    programs.write(LINGERS)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    environment = {**os.environ, "TMPDIR": str(scratch), "GRADREPAIR_COLD": cold}
    driver = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + DRIVER
    with subprocess.Popen(
        [sys.executable, "-c", driver], cwd=programs.root, env=environment, stdout=subprocess.PIPE, text=True
    ) as gradrepair:
        pids = gradrepair.stdout.readline().split()
        while (parent := Path(f"/proc/{pids[0]}/stat").read_text().rpartition(") ")[2].split()[1]) != str(
            gradrepair.pid
        ):
            pids.insert(0, parent)
        assert len(pids) >= 4 and any(scratch.iterdir())
        gradrepair.send_signal(number)
    wait_until(lambda: not any(map(is_running, pids)))
    assert list(scratch.iterdir()) == []
    assert [path.name for path in programs.root.iterdir()] == ["train.py"]


def test_the_observer_stops_an_endless_program(programs):
    source = """
        import subprocess, torch
        print(subprocess.Popen(["sleep", "600"]).pid)
        weight = torch.ones(1, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.1)
        while True:
            optimizer.zero_grad()
            weight.sum().backward()
            optimizer.step()
    """
    progress = []
    outcome = programs.launcher(source).run({}, {"steps": 5}, on_progress=progress.append)
    assert (outcome.halted, outcome.status, outcome.failure, len(outcome.traces)) == (True, None, "", 1)
    assert progress and not is_running(outcome.output.split()[0])


@pytest.mark.parametrize("command", [("train.py",), ("sh", "-c", "python train.py; exit $?")], ids=["script", "shell"])
def test_a_crash_is_named(programs, start, command):
    source = "import ctypes, resource\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\nctypes.string_at(0)"
    outcome = programs.run(source, command)
    assert outcome.failure == "the program crashed: Segmentation fault (SIGSEGV), at train.py:3"
    assert "line 3 in <module>" in outcome.output
    assert "_main.py" not in outcome.output


@pytest.mark.parametrize("source", ["bytearray(2**60)", "import torch; torch.empty(2**58)"])
def test_a_refused_allocation_is_named(programs, source):
    assert programs.run(source).failure == "the program ran out of memory"


def test_a_growing_program_is_ended_before_the_machine_swaps(programs, monkeypatch):
    monkeypatch.setenv("GRADREPAIR_COLD", "1")
    monkeypatch.setenv("GRADREPAIR_MEMORY_MIB", "100")
    outcome = programs.run("import time; held = b'x' * 2**27; time.sleep(600)")
    assert outcome.failure.startswith("the program ran out of memory: it held")


def test_children_are_found_where_the_kernel_does_not_list_them():
    from gradrepair.probe.launch import processes

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        assert child.pid in processes._table()[os.getpid()]


def test_only_a_large_program_is_blamed_for_a_full_machine(monkeypatch):
    from gradrepair.probe.launch import memory_limit

    monkeypatch.setattr(memory_limit, "_fields", lambda path: {"MemAvailable": 2**27})
    monkeypatch.setattr(memory_limit, "_used", lambda: 2**33)
    assert "before the machine swaps" in memory_limit.shortage()
    monkeypatch.setattr(memory_limit, "_used", lambda: 2**28)
    assert memory_limit.shortage() == ""


@pytest.mark.parametrize(
    "source",
    [
        "input('Resume? ')",
        "import getpass; getpass.getpass('Resume? ')",
        "while True:\n    try: input('Resume? ')\n    except EOFError: pass",
    ],
)
def test_waiting_for_input_is_named(programs, source):
    assert programs.run(source).failure == "the program waits for input ('Resume?'), and a trial run has none"


@pytest.mark.parametrize("sandbox", ["python"], indirect=True)
@pytest.mark.parametrize("source", ["input()", "open('absent')"])
def test_a_traceback_has_no_frame_of_our_stand_ins(programs, sandbox, start, source):
    assert programs.run(source).output.count('  File "') == 1


def test_a_destroyed_process_group_is_not_freed_until_the_next_is_made(programs, monkeypatch):
    """Freeing it at once can hang the rank."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    source = """
        import weakref, torch.distributed as dist
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        group = weakref.ref(dist.group.WORLD)
        dist.destroy_process_group()
        kept = group() is not None
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        print(kept, group())
    """
    assert programs.output(source).endswith("True None\n")
