"""Seeded random programs with an injected fault, judged by plain training.

GRADREPAIR_PROPERTY_ROUNDS=20 draws twenty times as many.
"""

import os
import random

import pytest
from benchmarks.mutants.oracle import Oracle, difference
from benchmarks.mutants.orders import LOOPS

from gradrepair.source import from_patch, patch_text
from gradrepair.transform import installed
from properties import aliasing

pytestmark = pytest.mark.slow

ROUNDS = range(int(os.environ.get("GRADREPAIR_PROPERTY_ROUNDS", "1")))
NETWORK = """\
import torch
from torch import nn

WIDTH = 8

def Network():
    return nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, WIDTH))

def batch(number):
    generator = torch.Generator().manual_seed(number)
    return torch.randn(2, 3, generator=generator), torch.randn(2, WIDTH, generator=generator)
"""


@pytest.fixture(scope="module")
def train():
    with Oracle() as oracle:
        yield lambda program: oracle.train({"train.py": program, "network.py": NETWORK})


@pytest.mark.parametrize("round_", ROUNDS)
def test_writes_through_aliases(project, train, round_):
    repaired = []
    for seed in range(10 * round_, 10 * round_ + 10):
        faulty, reference = aliasing.program(random.Random(seed))
        repaired.append(holds_every_property(project, train, faulty, {"as-written": reference}))
    assert sum(repaired) >= 7, "too few were repaired for the properties to mean much"


@pytest.mark.parametrize("round_", ROUNDS)
def test_reordered_loops(project, train, round_):
    rng, repaired = random.Random(round_), []
    for shape in rng.sample(sorted(LOOPS), 7):
        order = LOOPS[shape].mutated(rng)
        repaired.append(holds_every_property(project, train, order.program, order.readings))
    assert sum(repaired) >= 5, "too few were repaired for the properties to mean much"


def test_the_oracle_rejects_the_usual_wrong_repairs(train):
    order = LOOPS["adversarial"].mutated(random.Random(0))
    as_written, recomputed = (train(order.readings[name]) for name in ("as-written", "recomputed"))
    assert difference(as_written, as_written) == ""
    assert "is off by" in difference(recomputed, as_written)

    # The step moved alone, with nothing to keep the generator's loss out of the critic.
    moved = order.program.replace("critic_opt.step()", "pass").replace(
        "generator_opt.step()", "generator_opt.step(); critic_opt.step()"
    )
    assert "is off by" in difference(train(moved), as_written)
    assert "only one side" in difference(train(moved.replace("; critic_opt.step()", "")), as_written)
    assert "inplace operation" in difference(train(order.program), as_written)


def holds_every_property(project, train, program, references):
    """Whether the program was repaired. Leaving it alone is allowed; changing it wrongly is not."""
    assert train(program).hits_autograd_error, program
    result = project.repair({"train.py": program, "network.py": NETWORK})
    assert (project.root / "train.py").read_text() == program
    every_candidate_compiles_and_survives_its_patch(result.repairs[0].fault, result.workspace.unedited())
    if not result.proven:
        return False

    [(path, content)] = result.workspace.changed().items()
    repaired = content.decode()
    assert path == str(project.root / "train.py")
    reading = min({str(each.candidate.reading) for each in result.repairs} - {"as-written"}, default="as-written")
    assert reading in references, repaired
    assert difference(train(repaired), train(references[reading])) == "", f"{program}\nbecame\n{repaired}"

    again = project.repair({"train.py": repaired})
    assert (again.repairs, again.workspace.changed()) == ((), {}), repaired
    return True


def every_candidate_compiles_and_survives_its_patch(fault, workspace):
    # Each transform is asked directly, because `propose` hides one that raises or writes nonsense.
    for transform in installed():
        for candidate in transform.propose(fault, workspace):
            for edit in candidate.edits:
                compile(edit.text, transform.name, "exec")
            edited = workspace.apply(candidate.edits)
            if edited.changed():
                assert from_patch(workspace.root, patch_text(edited)).changed() == edited.changed()
