"""What settles the meaning of carried state, and what is asked. Comments in each program mark the fault's stacks."""

import textwrap

import pytest

from gradrepair.diagnose import Case, Trials, UsersWord, fault_of, settle
from gradrepair.model import Crossing, Evidence, FaultKind, Holder, Reading, Site
from gradrepair.model.facts import Facts, Family, OldGraphUse
from gradrepair.source import Workspace
from gradrepair.transform import propose
from records import changed_lines

H = Holder(0, "h")
STATE = Holder(0, "net.state", "Net", "state", module="net")
LOG_PROBS = Holder(0, "log_probs", containers=("list",), old=3, beside=("rewards",))
GROWING = {"sizes": [3, 6, 9], "ages": [1, 1, 1]}

NET = """\
import torch
class Net(torch.nn.Module):
    def __init__(self):
        self.state = torch.zeros(4)
    def blank(self):
        return torch.zeros(4)
    def forward(self, x):
        {update}  # state
        return self.state
{methods}
net = Net()
{before}
for epoch in range(2):
    {each_epoch}
    for x in data:
        {each_step}
        loss = {forward}  # call
        loss.backward()  # backward
"""
FORGET = "    def forget(self):\n        self.state = self.blank()\n"
EPISODES = """\
log_probs, rewards, scores = [], [], []
for episode in episodes:
    for x in episode:
        log_probs.append(policy(x))  # made
        rewards.append(play(x))
    scores.append(1.0)
    loss = torch.stack(log_probs) @ torch.tensor(rewards)  # used
    loss.backward()  # backward
"""


class Starving(Trials):
    def __init__(self, *readings):
        self.readings = readings

    def starved_parameter(self, reading):
        return "seed" if reading in self.readings else None


class Program:
    def __init__(self, root):
        self.path, self.workspace = root / "train.py", Workspace(root)

    def settled(self, source, *holders, trials=None, choose=None, **use):
        """`# state` both makes and uses the old value. `# call` is the frame above those that do."""
        lines = textwrap.dedent(source).splitlines()
        self.path.write_text("\n".join(lines) + "\n")

        def stack(*marks):
            numbers = (number for mark in marks for number, line in enumerate(lines, 1) if line.endswith(f"# {mark}"))
            return tuple(Site(str(self.path), number) for number in numbers)

        crossing = Crossing(stack("call", "state", "made"), stack("call", "state", "used"))
        evidence = Evidence(backward_stack=stack("backward"), crossings=(crossing,), holders=holders)
        old = OldGraphUse(outdated=True, remade=True, **{"affects_fresh_gradient": (True,), **use})
        facts = Facts(Family.ORDER, evidence, old_graph=old, iteration=2, count=3)
        return settle(Case(facts, fault_of(facts), self.workspace, trials or Trials()), UsersWord.of(choose))

    def best_edit(self, fault):
        return [line[0] + line[1:].strip() for line in self._lines(propose(fault, self.workspace)[0])]

    def _lines(self, candidate):
        return changed_lines(self.workspace.apply(candidate.edits))


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path.resolve())


def net(**parts):
    plain = {"methods": "", "before": "", "each_epoch": "pass", "each_step": "pass", "forward": "net(x)"}
    return NET.format(**{"update": "self.state = self.cell(x, self.state)", **plain, **parts})


def loop(statement):
    return f"h = torch.zeros(4)\nfor x in data:\n    {statement}  # state\n    h.sum().backward()  # backward\n"


def asked(fault):
    assert fault.question
    assert not fault.readings
    return [meaning.name for meaning in fault.meanings]


@pytest.mark.parametrize("statement", ["y, h = rnn(x, h)", "h = torch.tanh(h @ u + x)", "h = h + f(h)"])
def test_state_that_the_loop_hands_on_is_carried(program, statement):
    fault = program.settled(loop(statement), H)

    assert fault.readings == (Reading.TRUNCATED,)
    assert fault.settled_by == "the loop itself hands `h` from each iteration to the next"


@pytest.mark.parametrize("statement", ["h += f(x)", "h = f(x) + h", "h = torch.cat([h, f(x)])"])
def test_a_sum_that_is_only_added_to_asks_with_the_reset_first(program, statement):
    assert asked(program.settled(loop(statement), H)) == ["reset", "truncated"]


def test_state_of_an_inner_loop_asks_and_offers_each_loop_around_it(program):
    source = """\
        h = torch.zeros(4)
        for epoch in range(9):
            for sequence in sequences:
                for x in sequence:
                    h = cell(x, h)  # state
            h.sum().backward()  # backward
        """
    fault = program.settled(source, H)

    assert asked(fault) == ["truncated", "reset", "reset-inner-loop"]
    assert [meaning.place.line for meaning in fault.meanings[1:]] == [3, 4]


def test_a_backward_that_skips_passes_is_reset_after_its_update(program):
    source = """\
        h = torch.zeros(4)
        for x in data:
            h += f(x)  # state
            if done:
                h.sum().backward()  # backward
        """

    assert program.settled(source, H).meanings[0].answer == "yes: reset `h` after each update"


def test_a_misspelt_reset_keeps_the_loop_from_settling_it(program):
    source = loop("hidden = rnn(x, hidden)").replace("data:\n", "data:\n    hiden = torch.zeros(4)\n")
    fault = program.settled(source, Holder(0, "hidden"))

    assert asked(fault) == ["reset", "truncated"]


def test_state_in_an_attribute_asks(program):
    assert set(asked(program.settled(net(), STATE))) == {"reset", "truncated"}


@pytest.mark.parametrize(
    "update",
    [
        "self.state = 0.9 * self.state + 0.1 * x",
        "self.state = torch.lerp(self.state, x, 0.1)",
        "self.state += 0.1 * (x - self.state)",
    ],
)
def test_a_moving_average_is_carried(program, update):
    fault = program.settled(net(update=update, before="net.blank()"), STATE)

    assert fault.readings == (Reading.TRUNCATED,)
    assert "a reset would leave it no purpose" in fault.settled_by


def test_a_blend_asks_if_it_has_a_reset(program):
    source = net(update="self.state = 0.9 * self.state + x", methods=FORGET)

    assert asked(program.settled(source, STATE)) == ["reset", "truncated"]


@pytest.mark.parametrize("forward", ["sum(net(x) for _ in range(9))", "0\n        for _ in range(9): loss += net(x)"])
def test_a_blend_asks_if_it_runs_many_times_in_an_iteration(program, forward):
    source = net(update="self.state = 0.9 * self.state + x", forward=forward)

    assert set(asked(program.settled(source, STATE))) == {"reset", "truncated"}


@pytest.mark.parametrize(
    ("parts", "sign", "edit"),
    [
        ({"each_step": "net.hidden = torch.zeros(4)"}, "`net.hidden` is reset, but", "+net.state = torch.zeros(4)"),
        ({"each_step": "state = net.blank()"}, "`state` is reset, but nothing reads it", "+net.state = net.blank()"),
        ({"each_step": "net.stat = None"}, "`net.stat` is reset, but nothing reads it", "+net.state = None"),
        ({"each_step": "net.blank()"}, "the result of `net.blank()` is dropped", "+net.state = net.blank()"),
        ({"methods": FORGET, "each_step": "net.forget"}, "`net.forget` lacks its parentheses", "+net.forget()"),
        ({"methods": FORGET}, "`forget()` exists, and is never called", "+net.forget()"),
        ({"methods": FORGET, "before": "net.forget()"}, "`forget()` exists, and is called only once", "+net.forget()"),
        (
            {"methods": FORGET + "def forget_all(net):\n    net.forget()\n"},
            "`forget_all()` exists, and is never called",
            "+forget_all(net)",
        ),
        (
            {"methods": FORGET.replace("self.state", "state"), "each_step": "net.forget()"},
            "`state` is reset, but nothing reads it",
            "+self.state = self.blank()",
        ),
        ({}, "`blank()` exists, and is never called", "+net.state = torch.zeros(4)"),
    ],
)
def test_a_reset_that_never_takes_effect_is_the_likelier_answer_and_is_used(program, parts, sign, edit):
    fault = program.settled(net(**parts), STATE)

    assert asked(fault) == ["reset", "truncated"]
    assert fault.meanings[0].sign.startswith(sign)
    assert program.best_edit(fault.answered(fault.meanings[0]))[-1] == edit


def test_a_reset_in_each_epoch_makes_carrying_the_likelier_answer(program):
    fault = program.settled(net(methods=FORGET, each_epoch="net.forget()"), STATE)

    assert asked(fault) == ["truncated", "reset"]


def test_layers_of_a_library_are_reset_by_their_own_method(program):
    layers = [Holder(0, f"net[{index}].v", "LIF", "v", reset_method="reset", module="net") for index in (1, 3)]
    fault = program.settled(loop("h = net(x)"), *layers, choose="reset")

    assert program.best_edit(fault) == [
        "+for module in net.modules():",
        '+if hasattr(module, "reset"):',
        "+module.reset()",
    ]


def test_a_learned_first_value_asks_and_speaks_for_the_reset(program):
    fault = program.settled(loop("h = rnn(x, h)"), H, trials=Starving(Reading.TRUNCATED))

    assert asked(fault) == ["reset", "truncated"]
    assert "seed without a gradient" in fault.meanings[0].sign


def test_what_neither_a_cut_nor_a_reset_trains_is_a_stale_forward(program):
    fault = program.settled(loop("h = rnn(x, h)"), H, trials=Starving(Reading.TRUNCATED, Reading.RESET))

    assert fault.kind is FaultKind.STALE_FORWARD
    assert {meaning.reading for meaning in fault.meanings}.isdisjoint({Reading.TRUNCATED, Reading.RESET})


def test_a_pool_is_carried(program):
    fault = program.settled(EPISODES, LOG_PROBS, sizes=[3, 3, 3], ages=[1, 5, 2])

    assert fault.readings == (Reading.TRUNCATED,)
    assert fault.settled_by == "`log_probs` is a pool that hands back old entries"


def test_lists_whose_old_entries_train_nothing_are_emptied_together(program):
    fault = program.settled(EPISODES, LOG_PROBS, affects_fresh_gradient=(False,), **GROWING)

    assert fault.readings == (Reading.RESET,)
    assert program.best_edit(fault) == ["+log_probs.clear()", "+rewards.clear()"]


def test_a_growing_list_that_bears_on_the_gradient_asks(program):
    assert asked(program.settled(EPISODES, LOG_PROBS, **GROWING)) == ["reset", "truncated"]


def test_a_list_that_is_read_after_training_is_not_emptied_unasked(program):
    fault = program.settled(EPISODES + "plot(rewards)\n", LOG_PROBS, affects_fresh_gradient=(False,), **GROWING)

    assert asked(fault) == ["reset", "truncated"]


def test_another_growing_list_that_the_loss_reads_asks(program):
    source = EPISODES.replace("tensor(rewards)", "tensor(rewards) - mean(scores)")
    fault = program.settled(source, LOG_PROBS, affects_fresh_gradient=(False,), **GROWING)

    assert asked(fault) == ["reset", "reset-all"]
    assert ["scores" in meaning.answer for meaning in fault.meanings] == [False, True]


def test_a_list_that_is_kept_for_a_plot_is_no_state(program):
    source = loop("h = rnn(x, h)") + "    history.append(h)\n"
    fault = program.settled(source, H, Holder(0, "history", containers=("list",), old=1))

    assert fault.settled_by == "the loop itself hands `h` from each iteration to the next"


def test_lists_that_are_emptied_only_now_and_then_ask(program):
    fault = program.settled(EPISODES, LOG_PROBS, affects_fresh_gradient=(False,), sizes=[3, 6, 3, 6])

    assert set(asked(fault)) == {"reset", "truncated"}


def test_lists_are_emptied_after_a_helper_that_reports_them(program):
    source = "def report():\n    print(sum(rewards))\n" + EPISODES + "    report()\n"
    fault = program.settled(source, LOG_PROBS, affects_fresh_gradient=(False,), **GROWING)

    assert fault.meaning.place.line == len(source.splitlines())


def test_a_hidden_state_and_the_lists_beside_it_start_afresh_together(program):
    source = "h = torch.zeros(4)\n" + EPISODES.replace("log_probs.append(policy(x))", "log_probs.append(h := f(x, h))")
    fault = program.settled(source, H, LOG_PROBS, choose="reset", **GROWING)

    assert program.best_edit(fault)[-3:] == ["+h = torch.zeros(4)", "+log_probs.clear()", "+rewards.clear()"]


def test_a_value_made_ahead_asks_though_the_loop_hands_it_on(program):
    source = loop("previous, h = h, encoder(x)")
    fault = program.settled(source, H, never_crossed_before=True, trains_its_leaves=True)

    assert set(asked(fault)) == {"truncated", "recomputed"}
