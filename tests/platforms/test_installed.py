"""gradrepair itself, installed on the interpreter that --python names. Needs the package index."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
NEW_SYNTAX = 'type Point = tuple[float, float]\nprint(f"{ {"done": 1}["done"] }")\n'


def run(*words, **keywords):
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_it_repairs_and_checks_a_program_with_new_syntax(pytestconfig, tmp_path):
    python = pytestconfig.option.python
    if run(python, "-c", "import sys; print(sys.version_info >= (3, 12))") != "True\n":
        pytest.skip("for Pythons newer than the one that tests/install covers")
    tools = tmp_path / "environment" / "bin"
    run(python, "-m", "venv", "--system-site-packages", tools.parent)
    run(tools / "pip", "install", "--constraint", CHECKOUT / "constraints.txt", CHECKOUT)
    project = Path(shutil.copytree(CHECKOUT / "fixtures" / "defer-step" / "critic-goes-first", tmp_path / "project"))
    with (project / "train.py").open("a") as script:
        script.write(NEW_SYNTAX)

    found = subprocess.run([tools / "gradrepair", "check", "train.py"], cwd=project, capture_output=True, text=True)
    assert (found.returncode, "step-before-backward" in found.stdout) == (1, True), found.stderr
    report = run(tools / "gradrepair", "apply", "--format", "json", "--", tools / "python", "train.py", cwd=project)
    assert json.loads(report)["written"] == ["train.py"]
    assert run(tools / "python", "train.py", cwd=project).endswith("1\n")
    run(tools / "gradrepair", "check", "train.py", cwd=project)
