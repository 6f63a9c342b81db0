import pytest

from gradrepair_transforms.order import restrict_backward
from order_faults import leaves, proposals, spelling

GROUPS = '[p for group in opt.param_groups for p in group["params"]]'


def last_lines(folder, call="loss.backward()", consumed="AB", before="", **keywords):
    source = f"{before}other.step()  # update D !\n{call}  # backward ABD {consumed} !"
    return [text.splitlines()[-1] for text in proposals(restrict_backward, folder, source, **keywords)]


@pytest.mark.parametrize(
    "names",
    [[], [spelling("a", "A")], [spelling("self", "ABD")]],
    ids=["no name", "a needed network has no name", "the only name includes the updated network"],
)
def test_nothing_without_an_exact_enough_name(tmp_path, names):
    assert last_lines(tmp_path, names=names) == []


def test_nothing_if_the_updated_network_needs_the_gradient(tmp_path):
    assert last_lines(tmp_path, consumed="AD", names=[spelling("a", "A"), spelling("d", "D")]) == []


def test_nothing_if_the_way_leads_through_the_updated_weights(tmp_path):
    assert last_lines(tmp_path, names=[spelling("net", "AB")], spoiled=leaves("AD")) == []


@pytest.mark.parametrize("call", ["self.backward(loss)", "model.backward(loss)", "loss.backward(**options)"])
def test_calls_that_may_not_take_inputs_are_left_alone(tmp_path, call):
    own = "def backward(self, loss): pass\n"
    assert last_lines(tmp_path, call, before=own, names=[spelling("net", "AB")]) == []


@pytest.mark.parametrize(
    ("names", "inputs"),
    [
        ([spelling("opt", "AB", "optimizer"), spelling("self.net", "AB")], "list(self.net.parameters())"),
        ([spelling("b", "B"), spelling("a", "A")], "[*a.parameters(), *b.parameters()]"),
        ([spelling("b", "B"), spelling("a", "A"), spelling("opt", "AB", "optimizer")], GROUPS),
        ([spelling("w", "A", "tensor"), spelling("rest", "B", "sequence")], "[w, *rest]"),
        ([spelling("weights", "AB", "sequence")], "weights"),
        ([spelling("n[0]", "AB"), spelling("agent.actor", "AB")], "list(agent.actor.parameters())"),
        ([spelling("net", "AB", frozen=True)], "[p for p in net.parameters() if p.requires_grad]"),
    ],
)
def test_spelling(tmp_path, names, inputs):
    assert last_lines(tmp_path, names=names) == [f"loss.backward(inputs={inputs})"]


def test_what_an_ended_loop_left_behind_comes_last(tmp_path):
    names = [spelling("n", "AB", "sequence"), spelling("weights", "AB", "sequence")]
    assert last_lines(tmp_path, before="for n in lists: pass\n", names=names) == ["loss.backward(inputs=weights)"]


@pytest.mark.parametrize(
    "call",
    [
        "scaler.scale(loss).backward({})",
        "torch.autograd.backward([loss]{})",
        "self.manual_backward(loss{})",
        "accelerator.backward(loss{})",
    ],
)
def test_other_ways_to_call_backward(tmp_path, call):
    keyword = "inputs=ws" if "({}" in call else ", inputs=ws"
    assert last_lines(tmp_path, call.format(""), names=[spelling("ws", "AB", "sequence")]) == [call.format(keyword)]
