import functools
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile

import pytest

from gradrepair.probe.sandbox._rebind import holders, rebind

FILES = {"log.txt": "old\n", "runs/a/best.pt": "best", "runs/a/last.pt": "last", "../outside/keep.txt": "keep"}
only_overlay = pytest.mark.parametrize("sandbox", ["overlay"], indirect=True)
every_sandbox = pytest.mark.parametrize("sandbox", ["overlay", "landlock", "landlock 1", "python"], indirect=True)
kernel_sandboxes = pytest.mark.parametrize("sandbox", ["overlay", "landlock", "landlock 1"], indirect=True)


@pytest.fixture
def unchanged(programs):
    """Runs a program twice, and checks that both runs print the same and leave everything as it was."""

    def run(source, **files):
        launcher = programs.launcher({**FILES, **files, "train.py": source})
        before = programs.snapshot()
        first, second = launcher.run({}, {}), launcher.run({}, {})
        assert first.status == 0, first.output
        assert second.output == first.output
        assert programs.snapshot() == before
        return first.output.splitlines()

    return run


def test_writes_are_read_back_and_kept_from_the_user(unchanged, sandbox, start):
    assert unchanged("""
        import glob, os, pathlib, tarfile, tempfile
        with open("log.txt", "a") as file:
            file.write("new\\n")
        print(open("log.txt").read().split(), file.name)
        outside = pathlib.Path("../outside").resolve()
        (outside / "keep.txt").write_text("lost")
        (outside / "new" / "deep").mkdir(parents=True)
        (outside / "new" / "deep" / "x.txt").write_text("x")
        print((outside / "keep.txt").read_text(), sorted(p.name for p in outside.rglob("*")))
        os.chmod("runs/a/best.pt", 0o600)
        os.utime("runs/a/last.pt", (1, 1))
        os.truncate("runs/a/best.pt", 2)
        print(open("runs/a/best.pt").read(), os.stat("runs/a/last.pt").st_mtime, open("runs/a/last.pt").read())
        with tarfile.open("all.tar", "w") as archive:
            archive.add("runs")
        with tempfile.NamedTemporaryFile("w", delete=False) as file:
            file.write("atomic")
        os.replace(file.name, "log.txt")
        print(open("log.txt").read(), sorted(glob.glob("*.t*")))
        os.chdir(outside / "new")
        open("here.txt", "w").close()
        print(os.getcwd() == str(outside / "new"), sorted(os.listdir()))
    """) == [
        "['old', 'new'] log.txt",
        "lost ['deep', 'keep.txt', 'new', 'x.txt']",
        "be 1.0 last",
        "atomic ['all.tar', 'log.txt']",
        "True ['deep', 'here.txt']",
    ]


def test_modules_that_were_loaded_first_are_redirected_too(unchanged, sandbox, start):
    assert unchanged("""
        import bz2, os, tempfile, tokenize, numpy
        numpy.savetxt("losses.txt", numpy.ones(2))
        open("log.txt", "w").write("2")
        bz2.open("log.bz2", "w").close()
        with tempfile.NamedTemporaryFile(dir=".") as file:
            pass
        print(numpy.loadtxt("losses.txt"), numpy.loadtxt("log.txt"), tokenize.open("log.txt").read())
        print(os.path.exists(file.name))
    """) == ["[1. 1.] 2.0 2", "False"]


def test_a_function_is_replaced_wherever_it_is_kept():
    def function():
        return "old"

    def keepers(kept):
        class Class:
            plain, static = kept, staticmethod(kept)

        instance = Class()
        instance.own = kept
        table, row, partial = {None: kept}, [kept], functools.partial(kept)
        return [
            *(lambda: Class.plain(), lambda: Class.static(), lambda: instance.own(), lambda: table[None]()),
            *(lambda: row[0](), partial, lambda: kept(), lambda call=kept: call(), lambda *, call=kept: call()),
        ]

    calls = keepers(function)
    assert {call() for call in calls} == {"old"}
    rebind(holders((function,)), {id(function): lambda: "new"})
    assert [call() for call in calls] == ["new"] * len(calls)


@pytest.mark.parametrize("sandbox", ["landlock", "python"], indirect=True)
def test_a_change_through_a_descriptor_opened_for_reading(unchanged, sandbox):
    assert unchanged("""
        import os
        with open("log.txt") as file:
            os.fchmod(file.fileno(), 0o600)
            os.fchown(file.fileno(), -1, -1)
            os.utime(file.fileno(), (1, 1))
        os.chmod(os.open("runs", os.O_RDONLY), 0o700)
        with open("runs/a/best.pt") as file:
            os.remove("runs/a/best.pt")
            os.fchmod(file.fileno(), 0o600)
        print(oct(os.stat("log.txt").st_mode), os.stat("log.txt").st_mtime, oct(os.stat("runs").st_mode))
        print(os.listdir("runs/a"))
    """) == ["0o100600 1.0 0o40700", "['last.pt']"]


@every_sandbox
def test_deletes_and_renames(unchanged, sandbox, start):
    assert unchanged("""
        import os, shutil
        os.remove("runs/a/last.pt")
        os.rename("runs", "archive")
        print(os.path.exists("runs"), os.listdir("archive/a"), open("archive/a/best.pt").read())
        shutil.copytree("archive", "runs")
        shutil.rmtree("archive")
        shutil.rmtree(os.path.abspath("../outside"))
        os.mkdir("../outside")
        shutil.move("log.txt", "../outside")
        print(sorted(os.listdir(".")), os.listdir("../outside"), os.listdir("runs/a"))
        for refused in (lambda: os.rmdir("runs"), lambda: open("log.txt"), lambda: open("no/x", "w")):
            try:
                refused()
            except OSError as error:
                print(error.strerror)
    """) == [
        "False ['best.pt'] best",
        "['runs', 'train.py'] ['log.txt'] ['best.pt']",
        "Directory not empty",
        "No such file or directory",
        "No such file or directory",
    ]


def test_a_write_through_a_link_reaches_neither_end(unchanged, programs, sandbox):
    (programs.root / "data").symlink_to(programs.root.parent / "outside")
    assert unchanged("""
        import os
        open("data/keep.txt", "w").write("lost")
        os.symlink("runs/a/best.pt", "latest")
        open("latest", "a").write("er")
        print(open("../outside/keep.txt").read(), open("runs/a/best.pt").read(), os.path.islink("latest"))
    """) == ["lost bester True"]


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="there is no /dev/shm")
def test_data_in_shared_memory_is_covered_too(programs, sandbox):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        assert programs.output(f"open({file.name!r}, 'w').write('new'); print(open({file.name!r}).read())") == "new\n"
        assert programs.output(f"import torch; torch.save(7, {file.name!r}); print(torch.load({file.name!r}))") == "7\n"
        assert file.read() == b""


def test_sqlite(unchanged, programs, sandbox):
    database = sqlite3.connect(programs.root / "study.db")
    database.executescript("create table trials(loss); insert into trials values (1);")
    database.close()
    assert unchanged("""
        import sqlite3
        with sqlite3.connect("study.db") as database:
            database.execute("insert into trials values (2)")
        print(sqlite3.connect("file:study.db?mode=ro", uri=True).execute("select * from trials").fetchall())
    """) == ["[(1,), (2,)]"]


def test_checkpoints(unchanged, sandbox):
    assert unchanged("""
        import pathlib, torch
        torch.save(torch.ones(1), "runs/a/best.pt")
        torch.save(obj=torch.zeros(1), f=pathlib.Path("new.pt"))
        torch.jit.script(torch.nn.ReLU()).save("model.pt")
        print(torch.load("runs/a/best.pt"), torch.load("new.pt", mmap=True), torch.jit.load("model.pt")(torch.ones(1)))
    """)[-1:] == ["tensor([1.]) tensor([0.]) tensor([1.])"]


def test_a_python_child_shares_the_view(unchanged, sandbox, start):
    assert unchanged("""
        import os, subprocess, sys
        os.remove("log.txt")
        code = "import os; print(os.path.exists('log.txt')); open('runs/a/best.pt', 'w').write('child')"
        subprocess.run([sys.executable, "-c", code], check=True)
        print(open("runs/a/best.pt").read())
    """) == ["False", "child"]


@kernel_sandboxes
def test_other_programs_and_c_code_share_the_view(unchanged, sandbox):
    assert unchanged("""
        import ctypes, os, subprocess
        open("runs/a/new.pt", "w").write("from Python")
        os.rename("runs/a/last.pt", "runs/last.pt")
        subprocess.run(check=True, shell=True, args=(
            'cat runs/a/new.pt runs/last.pt; echo; echo $(ls runs/a) $(find runs -type f | wc -l)'
            '&& mkdir -p out/deep && cp -r runs out/deep && mv out/deep/runs out/kept && ln -s kept out/link'
            '&& rm -r runs ../outside && echo shell >> log.txt && chmod 600 log.txt && touch -d @1 log.txt'
            '&& mkdir -p out/deep/er && (cd out/deep && cp /bin/echo tool && ./tool built && cd ../.. && ls train.py)'
            '&& truncate -s 1 train.py && ln log.txt out/same.txt'
        ))
        ctypes.CDLL(None).mkdir(b"from_c", 0o777)
        ctypes.CDLL(None).fchmod(os.open("..", os.O_RDONLY), 0o711)
        print(sorted(os.listdir()), sorted(os.listdir("out/link/a")), open("out/same.txt").read().split())
        print(oct(os.stat("log.txt").st_mode), os.stat("log.txt").st_mtime, os.path.getsize("train.py"))
        print(oct(os.stat("..").st_mode))
    """) == [
        "from Pythonlast",
        "best.pt new.pt 3",
        *("built", "train.py"),
        "['from_c', 'log.txt', 'out', 'train.py'] ['best.pt', 'new.pt'] ['old', 'shell']",
        "0o100600 1.0 1",
        "0o40711",
    ]


@every_sandbox
def test_files_that_rust_libraries_write_and_read(unchanged, sandbox):
    assert unchanged("""
        import os, numpy, safetensors, safetensors.numpy, tokenizers
        os.makedirs("out/1")
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0}, []))
        tokenizer.save("out/1/tokenizer.json")
        tokenizer.model.save("out/1")
        safetensors.numpy.save_file({"w": numpy.ones(2)}, "out/1/model.safetensors")
        os.rename("out/1", "runs/1")
        print(sorted(os.listdir("runs/1")), tokenizers.Tokenizer.from_file("runs/1/tokenizer.json").get_vocab())
        with safetensors.safe_open("runs/1/model.safetensors", "numpy") as file:
            print(file.get_tensor("w"))
    """) == ["['merges.txt', 'model.safetensors', 'tokenizer.json', 'vocab.json'] {'a': 0}", "[1. 1.]"]


EXTENSION = """
void *PyModuleDef_Init(void *);
static struct { long head[5]; char *name, *rest[7]; } module = {{1}, "k"}; /* a PyModuleDef, without Python.h */
void *PyInit_k(void) { return PyModuleDef_Init(&module); }
int answer(void) { return 42; }
"""


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize("sandbox", ["landlock 1"], indirect=True)
def test_a_library_that_the_run_compiled(unchanged, sandbox):
    """It is then cached as Triton does it: written beside its place in another folder, renamed, and loaded by path."""
    source = """
        import ctypes, importlib.util, os, pathlib, subprocess, sys
        os.makedirs("build")
        subprocess.run(["gcc", "-shared", "-fPIC", "../k.c", "-o", "k.so"], cwd="build", check=True)
        print(ctypes.CDLL("build/k.so").answer())
        sys.path.insert(0, "build")
        import k
        cache = pathlib.Path("../outside/cache").resolve()
        (cache / "partial").mkdir(parents=True)
        (cache / "partial/k.so").write_bytes(open("build/k.so", "rb").read())
        os.replace(cache / "partial/k.so", cache / "k.so")
        spec = importlib.util.spec_from_file_location("k", cache / "k.so")
        print(k.__name__, importlib.util.module_from_spec(spec).__name__)
        open("build/tool", "w").write("#!/bin/sh\\necho built")
        os.chmod("build/tool", 0o700)
        subprocess.run(["./tool"], cwd="build")
    """
    assert unchanged(source, **{"k.c": EXTENSION}) == ["42", "k k", "built"]


@pytest.mark.parametrize("sandbox", ["python"], indirect=True)
def test_a_write_that_cannot_be_redirected_is_refused(unchanged, sandbox):
    assert unchanged("""
        import io
        try:
            io.FileIO("log.txt", "w")
        except PermissionError as error:
            print(error.strerror)
    """) == ["gradrepair's sandbox cannot redirect this write"]


def test_a_weaker_sandbox_says_what_it_leaves_out(programs, sandbox):
    notes = programs.run("pass").notes
    assert [note.split()[-1] for note in notes] == {"overlay": [], "landlock": [], "python": ["real"]}[sandbox]
    assert all(note.startswith(f"GRADREPAIR_SANDBOX is {sandbox}: ") for note in notes)


def test_large_data_is_not_copied(programs, sandbox):
    with (programs.root / "data.bin").open("wb") as file:
        file.write(b"head" + bytes(2**24))
    launcher = programs.launcher("""
        import os, time
        print(open("data.bin", "rb").read(4).decode())
        time.sleep(600)
    """)
    sizes = []

    def measure(text):
        walk = os.walk(launcher._servers.scratch)
        sizes.append(sum(os.lstat(os.path.join(folder, name)).st_size for folder, _, names in walk for name in names))

    assert launcher.run({}, {}, on_output=measure, cancelled=lambda: bool(sizes)).output.startswith("head")
    assert sizes[0] < 2**22


@only_overlay
def test_an_overlay_needs_no_privilege(programs, sandbox):
    """Root mounts without a user namespace, so take that right away from it."""
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("setpriv is not installed")
    programs.write(
        {**FILES, "run.sh": "rm -r runs ../outside && mkdir runs && echo new > log.txt && ls runs; cat log.txt"}
    )
    before = programs.snapshot()
    driver = (
        "from pathlib import Path; from gradrepair.model import *; from gradrepair.run import Launcher\n"
        "with Launcher(Target(('run.sh',), Path(), Path()), Options()) as launcher:\n"
        "    outcome = launcher.run({}, {})\n"
        "print(outcome.output, outcome.notes)"
    )
    drop = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"] if os.geteuid() == 0 else []
    environment = {**os.environ, "GRADREPAIR_COLD": "1"}
    child = subprocess.run(
        [*drop, sys.executable, "-c", driver], cwd=programs.root, env=environment, capture_output=True
    )
    assert child.stdout == b"new\n ()\n", child.stderr
    assert programs.snapshot() == before


def test_plots_do_not_block(programs):
    assert programs.output("""
        import matplotlib
        matplotlib.use("TkAgg")
        import matplotlib.pyplot as plt
        plt.plot([1, 2])
        plt.pause(3600)
        plt.show()
        print(matplotlib.get_backend())
    """).endswith("agg\n")
