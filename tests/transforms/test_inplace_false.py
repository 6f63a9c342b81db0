import pytest

from gradrepair.model import FaultKind
from gradrepair_transforms.writes import inplace_false as transform
from write_faults import forward, proposals

USE = forward("return self.act(x)")


def at_flag(source, flag, module="ReLU"):
    return proposals(transform, USE + source, "self.act(x)", flag=flag, kind=FaultKind.INPLACE_MODULE, module=module)


@pytest.mark.parametrize("write", ["x.relu_()", "helper(x)", "F.relu(x, inplace=False)"])
def test_flags_that_did_not_write_are_left_alone(write):
    assert proposals(transform, forward(f"return {write}") + "act = nn.ReLU(inplace=True)", write) == []


@pytest.mark.parametrize(
    ("line", "write", "expected"),
    [
        ("return {}", "F.relu(x, inplace=flag)", "return F.relu(x, inplace=False)"),
        ("return {}", "F.dropout(x, 0.1, True, True)", "return F.dropout(x, 0.1, True, False)"),
        ("{}; return x", "F.relu(x, True)", "x = F.relu(x, False); return x"),
    ],
)
def test_functions(line, write, expected):
    assert proposals(transform, forward(line.format(write)), write) == [f"PLAIN: {expected}"]


@pytest.mark.parametrize(
    ("before", "flag", "expected"),
    [
        ("", "nn.ReLU(True)", "nn.ReLU(False)"),
        ("", "nn.ReLU(inplace=cfg.lean)", "nn.ReLU(inplace=False)"),
        ("options = {'inplace': True}\n", "nn.ReLU(**options)", "nn.ReLU()"),
        ("options = dict(p=0.1, inplace=True)\n", "nn.ReLU(**options)", "options = dict(p=0.1, inplace=False)"),
        ("Act = partial(nn.ReLU, inplace=True)\n", "Act()", "Act = partial(nn.ReLU, inplace=False)"),
        ("", "lib.Block(8, act_args={'inplace': True})", "lib.Block(8, act_args={'inplace': False})"),
        ("", "lib.Block(8, inplace_act=True)", "lib.Block(8, inplace_act=False)"),
        ("", "act.inplace = lean", "act.inplace = False"),
        ("", "setattr(act, 'inplace', True)", "setattr(act, 'inplace', False)"),
    ],
)
def test_modules(before, flag, expected):
    assert at_flag(before + flag, flag)[0] == f"PLAIN: {expected}"


def test_an_installed_constructors_other_options_are_a_longer_shot():
    flag = "lib.Block(8, low_memory=True)"
    assert "UNUSUAL: lib.Block(8, low_memory=False)" in at_flag(flag, flag)


@pytest.mark.parametrize(("call", "expected"), [("block(True)", "block(False)"), ("block()", "block(lean=False)")])
def test_a_factorys_option_is_set_by_its_caller_first(call, expected):
    found = at_flag(f"def block(lean=True):\n    return nn.ReLU(lean)\n{call}", [call, "nn.ReLU(lean)"])
    assert found == [f"PLAIN: {expected}", "PLAIN: return nn.ReLU(False)"]


def test_a_loop_that_sets_flags_spares_only_the_class_at_fault():
    source = "for m in net.modules():\n    if isinstance(m, (nn.ReLU, nn.Dropout)):\n        m.inplace = True"
    assert at_flag(source, "m.inplace = True", "Dropout")[0] == "PLAIN: if isinstance(m, nn.ReLU):"


def test_without_a_flag_stack_the_called_attribute_is_looked_up():
    found = at_flag("self.other = nn.ReLU(True)\nself.act = nn.ReLU(True)", ())
    assert found == ["PLAIN: self.act = nn.ReLU(False)"]


def test_it_is_refused_if_a_skip_connection_reads_the_input():
    source = forward("y = self.act(x)", "return x + y") + "net.act = nn.ReLU(True)"
    found = proposals(transform, source, "self.act(x)", flag="nn.ReLU(True)", judged=True)
    assert found == ["REFUSED: net.act = nn.ReLU(False)"]
