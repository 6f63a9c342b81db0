"""A write that another name reads, and a gradient in the loss: real runs of each reference."""

from textwrap import dedent, indent

import pytest

from records import changed_lines


def program(body, helpers=""):
    """`body` computes `loss` from `x`."""
    return (
        "import torch\nfrom torch import nn\n\n"
        "net = nn.Sequential(nn.Linear(2, 4), nn.Tanh())\n"
        "optimizer = torch.optim.SGD(net.parameters(), lr=0.1)\n"
        f"{dedent(helpers)}\n"
        "for step in range(3):\n"
        "    x = torch.randn(5, 2, requires_grad=True)\n"
        f"{indent(dedent(body).strip(), '    ')}\n"
        "    optimizer.zero_grad()\n    loss.backward()\n    optimizer.step()\n"
    )


def added(result):
    return [line[1:].strip() for line in changed_lines(result.workspace) if line.startswith("+")]


SCALED = program("h = net(x)\nloss = (doubled(h) * h.roll(1, 0)).mean()", "def doubled(t):\n    t *= 2\n    return t\n")
TWO_NAMES = program("anchor = net(x)\npositive = anchor\npositive[:, 0] = 0.5\nloss = (anchor * positive.exp()).mean()")
IN_A_LIST = program("h = net(x)\nviews = [h, x]\nviews[0] += 1\nloss = (views[0] * h).mean()")


@pytest.mark.parametrize(
    ("source", "edit"),
    [(SCALED, "t = t * 2"), (TWO_NAMES, "positive = anchor.clone()"), (IN_A_LIST, "views[0] = views[0] + 1")],
    ids=["helper", "two names", "element"],
)
def test_a_write_that_another_name_reads_is_asked_about(project, source, edit):
    choices = {choice.name: choice.result for choice in project.repair(source).choices}

    assert list(choices) == ["as-written", "separated"]
    assert added(choices["separated"]) == [edit]


def test_a_write_with_no_other_purpose_keeps_its_effect(project):
    result = project.repair(SCALED.replace("loss = (doubled(h) *", "doubled(h)\n    loss = (h *"))

    assert result.proven
    assert "drops the result" in result.repairs[0].fault.settled_by


def test_a_separated_alias_is_right_on_the_users_word(project):
    patched = SCALED.replace("doubled(h) *", "doubled(h.clone()) *")

    verdict = project.verify(SCALED, patched)

    assert (verdict.outcome, verdict.choice) == ("undecided", "separated")
    assert project.verify(SCALED, patched, choose="separated").proven


def test_the_answer_does_not_cover_a_caller_that_relies_on_the_write(project):
    source = SCALED + "if step > 5:\n    doubled(h)\n    print(h)\n"

    result = project.repair(source, choose="separated")

    assert result.proven
    assert "clone()" in added(result)[0]
    assert "t *= 2" in result.workspace.changed()[str(project.root / "train.py")].decode()


EQUATION = program(
    """
    u = net(x).sum(1)
    first = torch.autograd.grad(u.sum(), x)[0]
    second = torch.autograd.grad(u.square().sum(), x)[0]
    loss = (first[:, 0] + second[:, 1] + u).square().mean()
    """
)


def test_one_answer_gives_every_derivative_its_graph(project):
    choices = {choice.name: choice.result for choice in project.repair(EQUATION).choices}

    assert list(choices) == ["create-graph", "as-written"]
    assert ["create_graph=True" in line for line in added(choices["create-graph"])] == [True, True]


def test_gradients_that_one_statement_takes_in_turn_are_no_carried_state(project):
    source = program(
        """
        energies, slopes = [], []
        for scale in (1, 2):
            energies.append(net(scale * x).sum())
            slopes.append(torch.autograd.grad(energies[-1], x)[0])
        loss = sum(energies) * sum(slopes).mean()
        """
    )

    assert [repair.fault.kind for repair in project.explain(source).repairs] == ["second-backward"]
    assert project.repair(source, reading="as-written").proven


def test_a_gradient_that_is_a_term_by_itself_needs_no_question(project):
    source = program(
        'out = predict(x)\nloss = out["energy"].square().mean() + 0.1 * out["forces"].square().mean()',
        """
        def predict(x, differentiable=False):
            energy = net(x).sum(1)
            return {"energy": energy, "forces": -torch.autograd.grad(energy.sum(), x, create_graph=differentiable)[0]}
        """,
    )

    result = project.repair(source)

    assert result.proven
    assert added(result) == ["out = predict(x, differentiable=True)"]
    assert "trains nothing" in result.repairs[0].fault.settled_by
    assert project.verify(source, source.replace("=differentiable", "=True")).proven


def test_a_gradient_in_a_term_with_no_weight_yet_gets_its_graph(project):
    source = program(
        """
        energy = net(x)
        force = -torch.autograd.grad(energy.sum(), x)[0]
        weight = 0.0 if step < 500 else 1.0
        loss = energy.square().mean() + weight * (force + 1).square().mean()
        """
    )

    result = project.repair(source)

    assert result.proven
    assert added(result) == ["force = -torch.autograd.grad(energy.sum(), x, create_graph=True)[0]"]


def test_a_created_graph_is_right_on_the_users_word(project):
    patched = EQUATION.replace(", x)[0]", ", x, create_graph=True)[0]")

    verdict = project.verify(EQUATION, patched)

    assert (verdict.outcome, verdict.choice) == ("undecided", "create-graph")
    assert project.verify(EQUATION, patched, choose="create-graph").proven
