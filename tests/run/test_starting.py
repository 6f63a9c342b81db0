import os
import py_compile
import subprocess
import sys
import venv

import pytest

from gradrepair.model import GradrepairError, Options, Target
from gradrepair.run import Launcher

TRAINS = "import torch; torch.ones(1, requires_grad=True).sum().backward()\n"
SPAWNS = """
    import multiprocessing, helper
    def work():
        print("original", helper.NAME)
    if __name__ == "__main__":
        child = multiprocessing.get_context("spawn").Process(target=work)
        child.start()
        child.join()
"""


@pytest.mark.parametrize(
    "command",
    [
        ("train.py",),
        ("python", "-u", "train.py"),
        ("python", "-W", "ignore", "train.py"),
        ("python", "-m", "train"),
        ("run.sh",),
        ("sh", "-c", "PYTHONPATH=. python train.py"),
    ],
    ids=" ".join,
)
def test_edited_sources_run_under_their_real_paths(programs, sandbox, command):
    files = {"train.py": "print('original')", "helper.py": "NAME = 'original'", "run.sh": "python train.py"}
    edits = {
        "train.py": "import helper, os, sys; print(helper.NAME, os.path.abspath(sys._getframe().f_code.co_filename))",
        "helper.py": "NAME = 'edited'",
    }
    assert programs.output(files, command, edits) == f"edited {programs.root / 'train.py'}\n"
    assert sorted(path.name for path in programs.root.iterdir()) == sorted(files)


def test_spawned_children_see_edited_sources(programs, sandbox, start):
    edits = {"train.py": SPAWNS.replace("original", "edited"), "helper.py": "NAME = 'too'"}
    assert programs.output({"train.py": SPAWNS, "helper.py": "NAME = 'original'"}, sources=edits) == "edited too\n"


def test_an_edit_does_not_outlast_the_programs_own_write(programs, sandbox):
    files = {"train.py": "open('made.py', 'w').write('print(1)'); import made", "made.py": "print(1)"}
    outcome = programs.run(files, sources={"made.py": "print('edited')"})
    assert outcome.output == "1\n"
    assert "the program overwrites made.py, so an edit there does not last" in outcome.notes


def test_stale_bytecode_is_passed_over(programs, sandbox):
    programs.write({"helper.py": "print('original')"})
    py_compile.compile(programs.root / "helper.py", invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    assert programs.output("import helper", sources={"helper.py": "print('edited')"}) == "edited\n"


def test_a_warm_run_looks_like_the_interpreter(programs):
    source = """
        import atexit, sys, threading
        print(__name__, __file__, __spec__, sys.argv, sys.path[0], "torch" in sys.modules)
        sys.excepthook = lambda kind, error, traceback: print("hook", error, traceback.tb_frame.f_code.co_filename)
        atexit.register(print, "at exit")
        threading.Thread(target=lambda: (threading.main_thread().join(), print("thread"))).start()
        raise ValueError("broken")
    """
    outcome = programs.run({"src/train.py": source}, ("src/train.py", "--lr", "1"))
    plain = subprocess.run([sys.executable, "src/train.py", "--lr", "1"], cwd=programs.root, capture_output=True)
    assert (outcome.status, outcome.output) == (plain.returncode, plain.stdout.decode())


@pytest.mark.parametrize(("argument", "status", "output"), [("", 0, ""), ("3", 3, ""), ("'bad data'", 1, "bad data\n")])
def test_exit_status(programs, argument, status, output):
    outcome = programs.run(f"import sys; sys.exit({argument})")
    assert (outcome.status, outcome.output, outcome.failure) == (status, output, "")


@pytest.mark.parametrize("command", [("train.py",), ("python", "-m", "train"), ("sh", "-c", "cd . && python train.py")])
def test_training_is_observed_from_a_warm_start(programs, command):
    outcome = programs.run(TRAINS + "import sys; print('_gradrepair.probe.launch.fork_server' in sys.modules)", command)
    assert (outcome.output, len(outcome.traces)) == ("True\n", 1)


def test_torchrun_starts_warm_and_observed_ranks(programs):
    source = """
        import os, sys, torch
        torch.ones(1, requires_grad=True).sum().backward()
        warm = "_gradrepair.probe.launch.fork_server" in sys.modules
        os.write(1, f"rank {os.environ['RANK']} {warm} {torch.get_num_threads()} {torch.initial_seed()}\\n".encode())
    """
    command = ("torchrun", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")
    outcome = programs.run(source, (*command, "--nproc-per-node=2", "train.py"))
    threads = min(int(os.environ.get("OMP_NUM_THREADS", 1)), os.cpu_count())
    ranks = sorted(line for line in outcome.output.splitlines() if line.startswith("rank"))
    assert ranks == [f"rank 0 True {threads} 0", f"rank 1 True {threads} 1"], outcome.output
    assert len(outcome.traces) == 2


def test_a_stand_in_has_the_files_and_the_fate_of_its_process(programs):
    files = {
        "echo.py": "import os, sys; print(input(), os.environ['WORD'], os.path.basename(os.getcwd())); sys.exit(7)",
        "sub/empty": "",
        "die.py": "import os; os.kill(os.getpid(), 9)",
        "run.sh": "cd sub; out=$(echo piped | WORD=set python ../echo.py); echo $?; echo $out\n"
        "{ python ../die.py; } 2> /dev/null; echo $?",
    }
    assert programs.output(files, ("run.sh",)) == "7\npiped set sub\n137\n"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_loader_workers(programs, method):
    source = f"""
        import numpy, random, torch
        class Noise(torch.utils.data.Dataset):
            def __len__(self):
                return 4
            def __getitem__(self, index):
                return torch.rand(1) + random.random() + numpy.random.default_rng().random()
        if __name__ == "__main__":
            loader = torch.utils.data.DataLoader(Noise(), num_workers=1, multiprocessing_context="{method}")
            print([batch.item() for batch in loader])
            {TRAINS}
    """
    launcher = programs.launcher(source)
    first, second = launcher.run({}, {}), launcher.run({}, {})
    assert (first.status, len(first.traces)) == (0, 1), first.output
    assert first.output == second.output


@pytest.mark.slow
def test_settings_made_before_the_import_take_effect(programs):
    source = """
        import os, sys
        os.environ["TORCHDYNAMO_VERBOSE"] = "1"
        import torch._dynamo
        print(torch._dynamo.config.verbose, "_gradrepair.probe.launch.fork_server" in sys.modules)
    """
    assert programs.output(source) == "True True\n"


@pytest.mark.parametrize("name", ["sympy", "fractions"])
def test_the_projects_own_module_wins_over_a_loaded_one(programs, name):
    assert programs.output({"train.py": f"import {name}", f"{name}.py": "print('mine')"}) == "mine\n"


@pytest.mark.parametrize("sandbox", ["overlay", "landlock"], indirect=True)
def test_slow_packages_are_imported_ahead_of_the_run(programs, sandbox):
    files = {
        "train.py": """
            import sys
            executed = []
            sys.addaudithook(lambda event, args: event == "exec" and executed.append(args[0].co_filename))
            from models import net
            print([name for name in executed if "accelerate" in name], net.Accelerator.__name__)
        """,
        "models/net.py": "from accelerate import Accelerator",
    }
    assert programs.output(files) == "[] Accelerator\n"


def test_the_users_sitecustomize_still_runs(programs, monkeypatch):
    monkeypatch.setenv("GRADREPAIR_COLD", "1")
    monkeypatch.setenv("PYTHONPATH", "site")
    files = {
        "site/sitecustomize.py": "print('site')",
        "train.py": "import sitecustomize; print(sitecustomize.__file__)",
    }
    assert programs.output(files) == f"site\n{programs.root / 'site' / 'sitecustomize.py'}\n"


@pytest.fixture
def other_environment(tmp_path):
    """Without gradrepair, with a stand-in for torch that is never imported, and the project installed editable."""
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = (tmp_path / "env" / "lib").glob("python*/site-packages")
    (packages / "torch.py").write_text("raise ImportError")
    (packages / "project.pth").write_text(f"{tmp_path / 'project' / 'src'}\n")
    return tmp_path / "env"


def test_the_active_environment_runs_a_bare_script(programs, other_environment, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(other_environment))
    files = {
        "src/package/__init__.py": "print('original')",
        "train.py": "import importlib.util as u, package, sys; print(sys.prefix, u.find_spec('gradrepair'))",
    }
    output = programs.output(files, sources={"src/package/__init__.py": "print('edited')"}, python=None)
    assert output == f"edited\n{other_environment} None\n"


def test_an_environment_without_torch_is_passed_over(programs, other_environment, monkeypatch):
    next(other_environment.rglob("torch.py")).unlink()
    monkeypatch.setenv("VIRTUAL_ENV", str(other_environment))
    assert programs.output("import sys; print(sys.prefix)", python=None) == f"{sys.prefix}\n"


@pytest.mark.parametrize(
    ("command", "python", "message"),
    [
        (("missing.py",), None, "missing.py: no such file"),
        (("python", "missing.py"), None, "missing.py: no such file"),
        (("missing.ipynb",), None, "missing.ipynb: no such file"),
        (("no-such-program",), None, "no such program"),
        (("train.py",), "/no/python", "no such interpreter"),
        (("python",), None, "no script"),
        (("python", "-I", "train.py"), None, "keeps gradrepair's probe from loading"),
        ((), None, "no program"),
        (("python train.py",), None, "python train.py: no such program"),
        ((".",), None, "is a folder"),
        (("notes",), None, "is not a .py, .ipynb or .sh file"),
        (("pipe.py",), None, "not a regular file"),
        (("python", "fit.ipynb"), None, "Python cannot run fit.ipynb"),
        (("windows.sh",), None, "ends in CRLF"),
    ],
)
def test_bad_targets(programs, command, python, message):
    programs.write({"train.py": "pass", "notes": "", "windows.sh": "#!/bin/sh\r\ntrue\r\n"})
    (programs.root / "windows.sh").chmod(0o755)
    os.mkfifo(programs.root / "pipe.py")
    with pytest.raises(GradrepairError, match=message):
        Launcher(Target(command, programs.root, programs.root, python), Options())


@pytest.mark.parametrize(
    "command",
    [("RATE=0.5", "train.py"), ("A=", "RATE=0.5", "python", "train.py"), ("PATH=bin", "RATE=0.5", "python")],
    ids=" ".join,
)
def test_variables_may_be_set_before_the_command(programs, command):
    programs.write({"bin/python": f"#!/bin/sh\nexec {sys.executable} train.py"})
    (programs.root / "bin" / "python").chmod(0o755)
    assert programs.output("import os; print(os.environ['RATE'])", command) == "0.5\n"


def test_a_script_whose_name_looks_like_an_option(programs):
    assert programs.output({"-x.py": "print('ran')"}, ("-x.py",)) == "ran\n"


def test_an_environments_folder_names_its_interpreter(programs, other_environment):
    assert programs.output("import sys; print(sys.prefix)", python=str(other_environment)) == f"{other_environment}\n"


def test_a_script_beyond_the_limit_is_refused_before_it_runs(programs):
    with pytest.raises(GradrepairError, match="larger than the limit of 5 MiB"):
        programs.run("#" * (5 * 2**20 + 1))


def test_a_script_that_cannot_be_started_shows_no_traceback_of_ours(programs):
    programs.write({"run.sh": "#!/no/shell\n"})
    (programs.root / "run.sh").chmod(0o755)
    outcome = programs.run({}, ("run.sh",))
    assert (outcome.failure.startswith("cannot start"), outcome.output) == (True, "")


def test_training_that_is_left_in_the_background_is_named(programs):
    files = {"train.py": "import time; time.sleep(600)", "run.sh": "python train.py > log &"}
    assert "background job" in programs.run(files, ("run.sh",)).failure


def test_an_interpreter_that_is_none(programs):
    programs.write({"python": "#!/bin/sh\necho wrong machine >&2"})
    (programs.root / "python").chmod(0o755)
    with pytest.raises(GradrepairError, match="could not run") as caught:
        programs.run("pass", python="./python")
    assert caught.value.output == "wrong machine\n"


def test_a_probe_that_never_loads_is_named(programs):
    assert "the probe never loaded" in programs.run("pass", ("sh", "-c", "python -I -S train.py")).failure


@pytest.mark.parametrize("before", ["", "python -c pass; "])
def test_an_error_that_the_probe_missed_is_not_blamed_on_the_program(programs, before):
    source = "raise RuntimeError('one of the variables has been modified by an inplace operation')"
    outcome = programs.run(source, ("sh", "-c", f"{before}env -i {sys.executable} train.py"))
    assert outcome.failure.startswith("the probe never loaded")
    assert programs.run(source, ("sh", "-c", "exit 3")).failure == ""
