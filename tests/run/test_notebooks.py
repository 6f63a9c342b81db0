import pytest

from gradrepair.model import GradrepairError

MARKDOWN = {"cell_type": "markdown", "source": ["# Title"]}


@pytest.fixture
def run(programs):
    return lambda *cells, **files: programs.run({**files, "book.ipynb": list(cells)}, ("book.ipynb",))


def test_cells_run_in_order_until_the_first_error(run, programs, start):
    outcome = run(MARKDOWN, "x = 1", "print(x)\nx / 0", "not python at all")
    assert outcome.status == 1
    assert outcome.output.startswith("1\nTraceback")
    assert f'File "{programs.root}/book.ipynb#cell3", line 2, in <module>\n    x / 0\n' in outcome.output


def test_a_cell_tagged_to_raise_does_not_end_the_run(run):
    outcome = run({"cell_type": "code", "source": "1 / 0", "metadata": {"tags": ["raises-exception"]}}, "print('on')")
    assert (outcome.status, outcome.output) == (0, "on\n")


def test_an_edited_notebook_runs_beside_its_file(programs):
    files = {"books/a.ipynb": ["print('original')"], "books/near.py": "import os; print(os.path.basename(os.getcwd()))"}
    edits = {"books/a.ipynb": programs.notebook(["import near"])}
    assert programs.output(files, ("books/a.ipynb",), edits) == "books\n"


def test_magics(run, programs, sandbox):
    outcome = run(
        "%matplotlib inline\n%load_ext autoreload\n%autoreload 2\nprint?",
        "%%time\nx = 1\n%time y = x + 1\nz = %time y + 1\n%timeit -n 1 -r 1 print(x, y, z)",
        "name = 'sub'\n%mkdir sub\n%cd {name}\n%env RATE=0.5\nimport os\nprint(os.getcwd()[-3:], os.environ['RATE'])",
        "%%writefile helper.py\nimport sys\nVALUE = sys.argv[1:]",
        "import helper\n%run helper.py --fast\nprint(helper.VALUE, VALUE)",
        "%%capture seen\nprint('captured')",
        "display(seen.stdout.upper())\nget_ipython().run_line_magic('matplotlib', 'inline')",
        "import asyncio\nprint(await asyncio.sleep(0, 'awaited'))",
    )
    assert outcome.output.split("\n") == [
        "1 2 3",
        "sub 0.5",
        "[] ['--fast']",
        "captured",
        "CAPTURED",
        "",
        "awaited",
        "",
    ]
    assert not any("skipped" in note for note in outcome.notes)
    assert [path.name for path in programs.root.iterdir()] == ["book.ipynb"]


def test_a_magic_may_be_empty_or_lack_its_percent_sign(run, programs):
    cells = (
        "ls",
        "pwd\n",
        "ls -la",
        f"cd {programs.root.parent}",
        "%time\nfor x in [1]:\n    print(x)",
        "%time # no\n1 / 0",
    )
    outcome = run(*cells)
    assert outcome.output.startswith("1\nTraceback")
    assert '#cell6", line 2' in outcome.output


@pytest.mark.parametrize("magic", ["%run", "%run gone.py", "%run it's.ipynb"])
def test_a_magic_that_fails_shows_no_frame_of_ours(run, magic):
    output = run(magic).output
    assert output.endswith(f"FileNotFoundError: `{magic.ljust(5)}` names no file\n")
    assert output.count('  File "') == 1


@pytest.mark.parametrize("write", ["y += 1", "y = y + 1"])
def test_a_cell_that_ends_the_process_matters_only_without_a_fault_above_it(project, programs, write):
    training = f"""
        import torch
        w = torch.ones(2, requires_grad=True)
        for step in range(5):
            y = w.exp()
            {write}
            y.sum().backward()
    """
    files = {"book.ipynb": programs.notebook([training, "import os; os.kill(os.getpid(), 9)"]).encode()}
    if write == "y += 1":
        result = project.repair(files, ("book.ipynb",))
        assert result.proven
        assert any("SIGKILL" in note for note in result.notes)
    else:
        with pytest.raises(GradrepairError, match="reason: the program was killed"):
            project.repair(files, ("book.ipynb",))


def test_run_of_another_notebook(run):
    assert run("%run ./setup.ipynb", "print(x)", **{"setup.ipynb": ["%time x = 4"]}).output == "4\n"


def test_shell_escapes_and_installs_are_skipped_with_a_note(run):
    outcome = run("!echo ran \\\n  twice\n%pip install nothing", "%%bash\necho ran", "if True:\n    a = !ls\nprint(a)")
    assert outcome.output == "[]\n"
    assert [note for note in outcome.notes if "skipped" in note] == [
        "cell 1: skipped `!echo ran    twice`",
        "cell 1: skipped `%pip install nothing`",
        "cell 2: skipped `%%bash`",
        "cell 3: skipped `!ls`",
    ]


def test_a_file_that_is_no_notebook(programs):
    with pytest.raises(GradrepairError, match="is not a notebook"):
        programs.run({"book.ipynb": "{"}, ("book.ipynb",))
