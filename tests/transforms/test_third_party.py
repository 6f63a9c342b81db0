"""Follows docs/writing-a-transform.md: its files, its installation and its command."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "writing-a-transform.md").read_text(encoding="utf-8")


def run(*words, **keywords):
    done = subprocess.run(
        [sys.executable, "-m", *words], stdin=subprocess.DEVNULL, capture_output=True, text=True, **keywords
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_page_builds_a_transform_that_repairs_its_example(tmp_path):
    package, program, installed = tmp_path / "package", tmp_path / "program", tmp_path / "installed"
    files = dict(re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)^```", PAGE, flags=re.MULTILINE | re.DOTALL))
    files[re.search(r"Add an empty `(\S+)`", PAGE)[1]] = ""
    for name, text in files.items():
        path = (program if name == "train.py" else package) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    run("pip", "install", "--no-index", "--no-build-isolation", "--no-cache-dir", "--target", installed, package)

    command, *shown = re.search(r"```console\n\$ (.*?)```", PAGE, flags=re.DOTALL)[1].splitlines()
    diff = run(*shlex.split(command), cwd=program, env={**os.environ, "PYTHONPATH": str(installed)})

    assert [line for line in diff.splitlines() if re.match(r"[-+] ", line)] == shown
    assert (program / "train.py").read_text(encoding="utf-8") == files["train.py"]
