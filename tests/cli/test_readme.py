"""The README's examples, run in a shell on a copy of the example."""

import io
import re
import shutil
import subprocess
from pathlib import Path

import pexpect
import pytest

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]
README = (CHECKOUT / "README.md").read_text()
BLOCKS = re.findall(r"```(\w+)\n(.*?)```", README, re.DOTALL)

# A quicker machine runs further, and also has the time to prove the other reading.
DEPENDS_ON_SPEED = ("  proven on", "  the run ", "  also proven", "  | ")


@pytest.fixture
def shell(folder):
    shutil.copy(CHECKOUT / "examples" / "gan" / "train.py", folder)
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return lambda command: subprocess.run(command, shell=True, text=True, **streams)


def test_the_first_screen_is_real_output(shell):
    command, *shown = next(text for language, text in BLOCKS if language == "console").splitlines()
    done = shell(command.removeprefix("$ "))
    assert done.returncode == 0, done.stdout
    expected = [line for line in shown if line.strip() and not line.startswith(DEPENDS_ON_SPEED)]
    assert [line for line in done.stdout.splitlines() if line in expected] == expected
    assert re.search(r"\n  proven on cpu over \d+ iterations: \d+ gradients equal to the reference", done.stdout)


def test_the_question_is_real_output(folder, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    shutil.copy(CHECKOUT / "examples" / "spikes" / "train.py", folder)
    command, *shown = next(text for _, text in BLOCKS if "q to quit: " in text).splitlines()
    with pexpect.spawn(command.removeprefix("$ "), encoding="utf-8", timeout=600) as child:
        child.logfile_read = screen = io.StringIO()
        child.expect("q to quit: ")
        child.send("2")
        child.expect(pexpect.EOF)
    expected = [line for line in shown if line.strip() and not line.startswith(DEPENDS_ON_SPEED)]
    assert [line for line in screen.getvalue().splitlines() if line in expected] == expected


def test_the_other_commands_exit_as_it_says(shell):
    lines = [line for language, text in BLOCKS if language == "sh" for line in text.splitlines()]
    commands = [line for line in lines if line.startswith("gradrepair ")]
    assert commands
    for command in commands:
        done = shell(command)
        assert done.returncode == (1 if command.endswith("exits 1") else 0), f"{command}\n{done.stdout}"
