import pytest

DRAWS = """
    import random, numpy, torch
    numpy.random.seed()
    print(torch.rand(1).item(), torch.seed(), random.random(), random.Random().random(), numpy.random.rand())
    print(numpy.random.default_rng().random(), numpy.random.default_rng().random(), numpy.random.RandomState().rand())
"""


@pytest.mark.slow
def test_runs_repeat_whether_warm_or_cold(programs, monkeypatch):
    source = DRAWS + "    print(hash('text'))"
    warm = programs.output(source)
    monkeypatch.setenv("GRADREPAIR_COLD", "1")
    assert programs.output(source) == warm


def test_every_draw_follows_the_seed(programs):
    first, second = programs.output(DRAWS).split(), programs.output(DRAWS, seed=1).split()
    assert len({*first, *second}) == 16


def test_the_programs_own_seed_wins(programs):
    source = "import random, numpy; random.seed(5); numpy.random.seed(5); import torch; "
    source += "print(random.random(), numpy.random.rand())"
    assert programs.output(source) == programs.output(source, seed=1) == "0.6229016948897019 0.22199317108973948\n"


def test_forked_children_draw_differently_but_repeatably(programs):
    source = """
        import os, random
        for _ in range(2):
            if os.fork() == 0:
                print(random.random())
                os._exit(0)
            os.wait()
    """
    output = programs.output(source)
    assert output == programs.output(source)
    assert len(set(output.split())) == 2


def test_kernels_are_chosen_repeatably(programs):
    source = """
        import os, torch
        torch.backends.cudnn.benchmark = True
        print(torch.backends.cudnn.benchmark, torch.utils.deterministic.fill_uninitialized_memory)
        print(os.environ["NVIDIA_TF32_OVERRIDE"], "CUBLAS_WORKSPACE_CONFIG" in os.environ)
    """
    assert programs.output(source).splitlines() == ["False False", "0 True"]


def test_compiled_code_runs_as_written(programs):
    source = """
        import torch
        def refuse(graph, inputs):
            raise AssertionError("compiled")
        print(torch.compile(lambda x: x + 1, backend=refuse, fullgraph=True)(torch.ones(1)))
    """
    assert programs.output(source).endswith("tensor([2.])\n")
