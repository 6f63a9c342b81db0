"""A gradient that is given a graph can no longer go straight to NumPy."""

import pytest

from gradrepair.model import Reading
from gradrepair.source import Workspace
from gradrepair.verify.conditions import Patch, created_graph

SOURCE = """\
import torch

def predict(x, training):
    (slope,) = torch.autograd.grad(x.exp().sum(), x, create_graph=training)
    return {{"forces": -slope}}

def evaluate(x, labels):
    out = predict(x, False)
    return {returned}
"""


@pytest.mark.parametrize(
    ("returned", "is_refused"),
    [
        ('out["forces"].cpu().numpy()', True),
        ("[each.numpy() for each in out.values()]", True),
        ('out["forces"].detach().numpy()', False),
        ("out, labels.numpy()", False),
    ],
)
def test_unreached_code_may_not_convert_it(tmp_path, returned, is_refused):
    path, source = tmp_path.resolve() / "train.py", SOURCE.format(returned=returned)
    path.write_text(source)
    before = Workspace(path.parent)
    after = before.with_contents({str(path): source.replace("=training", "=True").encode()})

    assert any(created_graph.refusals(Patch(before, after, readings=(Reading.CREATE_GRAPH,)))) is is_refused
