"""What each command writes, prints and exits with, given a result."""

import errno
import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import handmade
from gradrepair.model import Device, Options, Reading, Verdict

EARLIER = "--- a/old.py\n+++ b/old.py\n@@ -1 +1 @@\n-a\n+b\n"


@pytest.fixture
def result(folder):
    return handmade.repaired(folder)


def test_apply_writes_a_proven_patch(gradrepair, answer, result, folder):
    answer(result)
    done = gradrepair("apply", "train.py")
    assert done.status == 0
    assert (folder / "train.py").read_text() == handmade.REPAIRED
    assert done.out.startswith(b"--- a/train.py\n")
    assert done.err.endswith("wrote train.py\n")


@pytest.mark.parametrize(("option", "status"), [("--dry-run", 0), ("--check", 1), ("--patch=fix.patch", 0)])
def test_options_that_leave_the_source_alone(gradrepair, answer, result, folder, option, status):
    answer(result)
    assert gradrepair("apply", option, "train.py").status == status
    assert (folder / "train.py").read_text() == handmade.SOURCE


@pytest.mark.parametrize("options", [[], ["--patch", "fix.patch"], ["--dry-run"]])
def test_an_unproven_patch_is_marked_and_never_written(gradrepair, answer, result, folder, options):
    answer(handmade.unproven(result))
    done = gradrepair("apply", *options, "train.py")
    assert done.status == 1
    assert done.out.startswith(b"# UNPROVEN")
    assert b"\n+++ b/train.py\n" in done.out
    assert (folder / "train.py").read_text() == handmade.SOURCE
    assert not (folder / "fix.patch").exists()


@pytest.mark.parametrize(("change", "status"), [(handmade.unrepaired, 1), (handmade.faultless, 0)])
@pytest.mark.parametrize("options", [[], ["--check"]])
def test_without_a_patch_stdout_is_empty(gradrepair, answer, result, change, status, options):
    answer(change(result))
    done = gradrepair("apply", *options, "train.py")
    assert (done.status, done.out) == (status, b"")


@pytest.mark.parametrize("tool", [["git", "apply"], ["patch", "-p1", "--binary"]])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_stdout_is_a_patch_for_the_folder_where_it_was_made(gradrepair, answer, folder, monkeypatch, tool, newline):
    subprocess.run(["git", "init", "--quiet"], check=True)
    answer(handmade.repaired(folder, "experiments/mein größe.py", newline))
    monkeypatch.chdir(folder / "experiments")
    patch = gradrepair("apply", "--dry-run", "mein größe.py").out
    gradrepair("apply", "--patch", "fix.patch", "mein größe.py")
    assert (folder / "experiments/fix.patch").read_bytes() == patch
    subprocess.run(tool, input=patch, check=True)
    assert (folder / "experiments/mein größe.py").read_bytes() == handmade.REPAIRED.replace("\n", newline).encode()


def test_a_patch_that_reaches_above_the_folder_says_where_it_applies(gradrepair, answer, result, folder, monkeypatch):
    answer(result)
    (folder / "runs").mkdir()
    monkeypatch.chdir(folder / "runs")
    done = gradrepair("apply", "--dry-run", "../train.py")
    assert done.out.startswith(b"--- a/train.py\n")
    assert f"apply the patch in {folder}\n" in done.err


def test_a_file_edited_meanwhile_is_kept_and_the_patch_still_shown(gradrepair, answer, result, folder):
    answer(result)
    (folder / "train.py").write_text("mine = 1\n")
    done = gradrepair("apply", "train.py")
    assert done.status == 2
    assert (folder / "train.py").read_text() == "mine = 1\n"
    assert done.out.startswith(b"--- a/train.py\n")


def test_a_dash_sends_the_patch_to_stdout(gradrepair, answer, result, folder):
    answer(result)
    assert gradrepair("apply", "--patch", "-", "train.py").out.startswith(b"--- a/train.py\n")
    assert sorted(path.name for path in folder.iterdir()) == ["pyproject.toml", "train.py"]
    assert (folder / "train.py").read_text() == handmade.SOURCE


def test_a_patch_that_cannot_be_saved_is_shown_and_leaves_the_old_file(gradrepair, answer, result, folder, monkeypatch):
    def fill_the_disk(path, content):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    answer(result)
    (folder / "fix.patch").write_text(EARLIER)
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    done = gradrepair("apply", "--patch", "fix.patch", "train.py")
    assert (done.status, done.out[:14]) == (2, b"--- a/train.py")
    assert "cannot be written to fix.patch: No space left" in done.err
    assert sorted(path.name for path in folder.iterdir()) == ["fix.patch", "pyproject.toml", "train.py"]
    assert (folder / "fix.patch").read_text() == EARLIER


@pytest.mark.parametrize("name", ["kept", "link.patch"])
@pytest.mark.parametrize("content", [b"python train.py\n", b"PK\3\4\xff", f"patch <<END\n{EARLIER}END\n".encode()])
def test_a_patch_replaces_no_other_file(gradrepair, answer, result, folder, name, content):
    calls = answer(result)
    (folder / "kept").write_bytes(content)
    (folder / "link.patch").symlink_to("kept")
    done = gradrepair("apply", "--patch", name, "train.py")
    assert (done.status, calls, (folder / "kept").read_bytes()) == (2, [], content)
    assert f"--patch would overwrite {name}, which is not a patch" in done.err


def test_a_patch_replaces_no_file_that_appeared_during_the_runs(gradrepair, answer, result, folder):
    answer(lambda listener: (folder / "notes").write_text("mine") and result)
    assert gradrepair("apply", "--patch", "notes", "train.py").status == 2
    assert (folder / "notes").read_text() == "mine"


@pytest.mark.parametrize(
    "content", ["", EARLIER, f"# UNPROVEN: no\n{EARLIER}", f"diff --git a/old.py b/old.py\nindex 1..2\n{EARLIER}"]
)
def test_a_patch_replaces_an_earlier_one(gradrepair, answer, result, folder, content):
    answer(result)
    (folder / "out").write_text(content)
    assert gradrepair("apply", "--patch", "out", "train.py").status == 0
    assert (folder / "out").read_text().startswith("--- a/train.py\n")


def test_json_is_all_of_stdout(gradrepair, answer, result, folder):
    answer(result)
    document = json.loads(gradrepair("apply", "--format", "json", "train.py").out)
    assert document["written"] == ["train.py"]
    assert document["patch"].startswith("--- a/train.py\n")
    assert (folder / "train.py").read_text() == handmade.REPAIRED


def test_options_override_the_configuration(gradrepair, answer, result, folder):
    calls = answer(result)
    (folder / "pyproject.toml").write_text('[tool.gradrepair]\ncommand = "train.py"\nsteps = 5\nseed = 9\ntimeout = 3')
    options = "--seed 0 --timeout 8 --device cpu --reading truncated --repair-deliberate --no-alternatives"
    options += " --allow-sending --allow-weak-sandbox"
    gradrepair("apply", "--dry-run", "--python", "env/python", *options.split())
    ((target, chosen),) = calls
    assert (target.command, target.python) == (("train.py",), str(folder / "env/python"))
    assert chosen == Options(
        steps=5,
        seed=0,
        timeout=8,
        device=Device.CPU,
        reading=Reading.TRUNCATED,
        repair_deliberate=True,
        allow_sending=True,
        allow_weak_sandbox=True,
        alternatives=False,
    )


def test_words_after_the_dashes_are_the_programs(gradrepair, answer, result):
    calls = answer(result)
    gradrepair("explain", "--steps", "2", "--", "python", "train.py", "--steps", "9", "--", "-h")
    ((target, options),) = calls
    assert (target.command, options.steps) == (("python", "train.py", "--steps", "9", "--", "-h"), 2)


@pytest.mark.parametrize("verbose", [False, True])
def test_the_programs_output_is_plain_and_shown_on_request(gradrepair, answer, result, verbose):
    def work(listener):
        listener.status("watching")
        listener.output("loss \x1b[3")
        listener.output("1m[red]0.5\nno line end")
        return result

    answer(work)
    done = gradrepair("apply", *["--verbose"] * verbose, "train.py")
    assert done.err.startswith("watching\n  | loss [red]0.5\n  | no line end\n\n" if verbose else "watching\n\nerror[")


@pytest.mark.parametrize(
    ("change", "status", "start"), [(handmade.unrepaired, 1, b"error["), (handmade.faultless, 0, b"no fault")]
)
def test_explain(gradrepair, answer, result, change, status, start):
    answer(change(result))
    done = gradrepair("explain", "train.py")
    assert (done.status, done.err) == (status, "")
    assert done.out.startswith(start)


@pytest.mark.parametrize(("outcome", "status"), [("proven", 0), ("wrong", 1), ("undecided", 1)])
def test_verify_a_patch(gradrepair, answer, result, folder, outcome, status):
    calls = answer(replace(result, verdict=Verdict(outcome)))
    (folder / "fix.patch").write_text("--- a/train.py\n+++ b/train.py\n@@ -3 +3 @@\n-restore_loss.backward()\n+pass\n")
    done = gradrepair("verify", "--format", "json", "fix.patch", "--", "python", "train.py")
    assert (done.status, json.loads(done.out)["verdict"]["outcome"]) == (status, outcome)
    ((target, patched, _),) = calls
    assert target.command == ("python", "train.py")
    assert patched.changed()[str(folder / "train.py")].endswith(b"\npass\n")
    assert (folder / "train.py").read_text() == handmade.SOURCE


def test_verify_against_a_revision(gradrepair, answer, result, folder):
    calls = answer(result)
    for words in ("init -q", "add .", "-c user.name=a -c user.email=a@example.invalid commit -qm start"):
        subprocess.run(["git", *words.split()], check=True)
    (folder / "train.py").write_text(handmade.REPAIRED)
    assert gradrepair("verify", "--against", "HEAD", "train.py").status == 0
    ((_, patched, _),) = calls
    assert patched.original_bytes("train.py") == handmade.SOURCE.encode()
    assert list(patched.changed().values()) == [handmade.REPAIRED.encode()]
