"""The verifier on the five first programs: every wrong repair runs, and each must be refused."""

from pathlib import Path

import pytest

REPORTS = Path(__file__).parents[2] / "fixtures" / "reports"


def files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.py")}


def verdict_on(repair, project):
    return project.verify(files(repair.parents[1] / "program"), files(repair))


def repairs(group):
    for path in sorted(REPORTS.glob(f"*/{group}/*")):
        program = path.parents[1].name
        is_long = program in ("deblur_critic_loop", "music_history_pool")
        yield pytest.param(path, id=f"{program}-{path.name}", marks=[pytest.mark.slow] if is_long else [])


@pytest.mark.parametrize("repair", list(repairs("wrong")))
def test_refuses_each_wrong_repair(repair, project):
    assert verdict_on(repair, project).outcome == "wrong"


@pytest.mark.parametrize("repair", list(repairs("right")))
def test_proves_each_right_repair(repair, project):
    verdict = verdict_on(repair, project)

    assert verdict.proven, verdict.reason
    assert verdict.gradients > 0


def test_names_the_gradient_that_the_forums_answer_corrupts(project):
    verdict = verdict_on(REPORTS / "dehaze_step_between_backwards/wrong/both_backwards_then_steps", project)

    assert verdict.parameter.startswith("model.critic.")
    assert verdict.step == 1
    assert verdict.error > 0.1
