"""Whether a value that is used again is kept or computed anew, and the edit for each. Comments mark the stacks."""

import textwrap

import pytest

from gradrepair.diagnose import Case, Faults, Trials, UsersWord, fault_of, settle, setup_for
from gradrepair.model import Crossing, Event, EventKind, Evidence, Holder, Reading, Site
from gradrepair.model.facts import Facts, Family, IfConstant, OldGraphUse
from gradrepair.probe.records import Setup
from gradrepair.source import Workspace
from gradrepair.transform import propose
from gradrepair.verify.conditions import Patch, first_refusal
from records import changed_lines

HOLDABLE, TERM, ONLY_WAY = IfConstant(True), IfConstant(False), IfConstant(True, "encoder.weight")

LOOP = """\
old = net(x)  # made
for _ in range(3):
    first = f(net(x), old)  # used
    second = g(old)  # used again
    (first + second).backward()  # backward
    opt.step()  # update
"""
TRAINING = """\
for x in data:
    loss = (x * {use}).sum()  # call
    loss.backward()  # backward
    opt.step()  # update
"""


class Twin(Trials):
    def __init__(self, fraction):
        self.fraction = fraction

    def uncancelled_fraction(self):
        assert self.fraction is not None, "the facts settle this without another run"
        return self.fraction


def case_of(root, source, *effects, left=1.0, **use):
    path, lines = root.resolve() / "train.py", textwrap.dedent(source).splitlines()
    path.write_text("".join(f"{line.partition('  #')[0]}\n" for line in lines))

    def stack(*marks):
        numbers = (number for mark in marks for number, line in enumerate(lines, 1) if line.endswith(f"# {mark}"))
        return tuple(Site(str(path), number) for number in numbers)

    made, uses = stack("call", "wrapper", "made"), ("used", "used again")[: len(effects)]
    events = (
        Event(EventKind.FORWARD, made),
        Event(EventKind.UPDATE, stack("update"), frozenset({0})),
        Event(EventKind.BACKWARD, stack("backward"), frozenset({0})),
    )
    evidence = Evidence(
        backward_stack=stack("backward"),
        events=events,
        stale_events=(0,),
        update_events=(1,),
        backward_event=2,
        crossings=tuple(Crossing(made, stack("call", mark), frozenset({0})) for mark in uses),
        holders=(Holder(0, "old", old=1),) * (source == LOOP),
    )
    known = {"outdated": True, "remade": False, "feeds_several_steps": True, **use}
    old = OldGraphUse(if_constant=effects, statement_keys=tuple(("made", mark) for mark in uses), **known)
    facts = Facts(Family.ORDER, evidence, old_graph=old, iteration=2, count=3)
    return Case(facts, fault_of(facts), Workspace(path.parent), Twin(left))


def best_edit(case, choose=None):
    """The changed lines of the first candidate, and what a condition has against it."""
    fault = settle(case, UsersWord.of(choose))
    after = case.workspace.apply(propose(fault, case.workspace)[0].edits)
    refusal = first_refusal(Patch(case.workspace, after, (fault,), fault.readings))
    return [line[0] + line[1:].strip() for line in changed_lines(after) if line[1:].strip()], refusal


@pytest.mark.parametrize("effect", [HOLDABLE, IfConstant()], ids=["holdable", "unknown"])
def test_a_value_that_could_be_a_constant_asks(tmp_path, effect):
    fault = settle(case_of(tmp_path, LOOP, effect))

    assert fault.question == "Should `old` stay as it was first computed?"
    assert not fault.readings


@pytest.mark.parametrize(("is_compared", "first"), [(True, "held-constant"), (False, "recomputed")])
def test_the_look_of_a_target_only_ranks(tmp_path, is_compared, first):
    fault = settle(case_of(tmp_path, LOOP, HOLDABLE, weighs_fresh_value=is_compared))

    assert fault.question
    assert fault.meanings[0].name == first


@pytest.mark.parametrize(("effect", "harm"), [(TERM, "trains nothing"), (ONLY_WAY, "encoder.weight without")])
def test_what_cannot_be_kept_is_recomputed_without_another_run(tmp_path, effect, harm):
    fault = settle(case_of(tmp_path, LOOP, effect, left=None, weighs_fresh_value=True))

    assert fault.readings == (Reading.RECOMPUTED,)
    assert harm in fault.settled_by


def test_only_twins_that_cancel_settle_it(tmp_path):
    fault = settle(case_of(tmp_path, LOOP, HOLDABLE, left=1e-7))

    assert fault.readings == (Reading.HELD_CONSTANT,)
    assert "would cancel" in fault.settled_by
    assert settle(case_of(tmp_path, LOOP, HOLDABLE, left=0.2)).question


def test_a_value_is_held_only_where_it_can_be(tmp_path):
    case = case_of(tmp_path, LOOP, HOLDABLE, TERM, left=0.0)
    reference = setup_for(Setup(), {Reading.HELD_CONSTANT: Faults([case.facts], lambda: [case])})

    assert reference.hold == (("made", "used"),)
    assert best_edit(case) == (["-first = f(net(x), old)", "+first = f(net(x), old.detach())"], None)


@pytest.mark.parametrize(("is_compared", "variants"), [(False, (Reading.RECOMPUTED,)), (True, ())])
def test_a_step_between_two_backwards_is_no_question(tmp_path, is_compared, variants):
    case = case_of(tmp_path, LOOP, HOLDABLE, left=None, feeds_several_steps=False, weighs_fresh_value=is_compared)

    assert settle(case).readings == (Reading.AS_WRITTEN, *variants)
    assert settle(case, UsersWord.of("recomputed")).readings == (Reading.RECOMPUTED,)


def test_a_value_that_was_only_freed_may_lose_its_cache(tmp_path):
    cached = CACHES["functools"][0] + TRAINING.format(use="scale()")

    assert settle(case_of(tmp_path, cached, HOLDABLE, outdated=False, feeds_several_steps=False)).readings == (
        Reading.AS_WRITTEN,
        Reading.RECOMPUTED,
    )


def test_a_cache_that_ignores_an_argument_asks_without_any_update(tmp_path):
    source = CACHES["flag"][0].replace("scale(self)", "scale(self, w)") + TRAINING.format(use="net.scale(x)")
    case = case_of(tmp_path, source, HOLDABLE, outdated=False, feeds_several_steps=False)
    (restart,) = setup_for(Setup(), {Reading.RECOMPUTED: Faults([case.facts], lambda: [case])}).restarts

    assert settle(case).question == "Should `self.kept` stay as it was first computed, whatever `w` is later?"
    assert (restart.first_line, restart.attributes) == (6, ("Net.kept", "Net.ready"))


CACHES = {
    "functools": (
        "@functools.lru_cache(maxsize=None)\ndef scale():\n    return w.exp()  # made\n",
        "scale()",
        "scale()",
        ["-@functools.lru_cache(maxsize=None)"],
    ),
    "own decorator": (
        """\
def remember(function):
    memo = {}
    def wrapper(*args):
        if args not in memo:
            memo[args] = function(*args)  # wrapper
        return memo[args]
    return wrapper
@remember
def scale():
    return w.exp()  # made
""",
        "scale()",
        "scale()",
        ["-@remember"],
    ),
    "property": (
        "class Net:\n    @cached_property\n    def scale(self):\n        return w.exp()  # made\nnet = Net()\n",
        "net.scale",
        "self.scale",
        ["-@cached_property", "+@property"],
    ),
    "closure": (
        """\
def make():
    kept = None
    def scale():
        nonlocal kept
        if kept is None:
            kept = w.exp()  # made
        return kept
    return scale
scale = make()
""",
        "scale()",
        "kept",
        ["-kept = None", "-nonlocal kept", "-if kept is None:", "-kept = w.exp()", "-return kept", "+return w.exp()"],
    ),
    "flag": (
        """\
class Net:
    def __init__(self):
        super().__init__()
        self.ready = False
    def scale(self):
        if not self.ready:
            self.kept = w.exp()  # made
            self.ready = True
        return self.kept
net = Net()
""",
        "net.scale()",
        "self.kept",
        [
            "-self.ready = False",
            "-if not self.ready:",
            "-self.kept = w.exp()",
            "-self.ready = True",
            "-return self.kept",
            "+kept = w.exp()",
            "+return kept",
        ],
    ),
}


@pytest.mark.parametrize(("source", "use", "name", "dropped"), CACHES.values(), ids=CACHES)
def test_a_cache_is_named_and_has_an_edit_for_each_meaning(tmp_path, source, use, name, dropped):
    case = case_of(tmp_path, source + TRAINING.format(use=use), HOLDABLE)
    (_, kept), refusal = best_edit(case, "held-constant")

    assert settle(case).question == f"Should `{name}` stay as it was first computed?"
    assert kept.endswith(" w.exp().detach()")
    assert refusal is None
    assert best_edit(case, "recomputed") == (dropped, None)


def test_the_calls_that_empty_a_cache_go_with_it(tmp_path):
    source = CACHES["functools"][0] + TRAINING.format(use="scale()") + "scale.cache_clear()\n"

    assert "-scale.cache_clear()" in best_edit(case_of(tmp_path, source, ONLY_WAY))[0]


@pytest.mark.parametrize(("cache", "user"), [("functools", "print(scale.cache_info())"), ("property", "del net.scale")])
def test_a_decorator_that_other_code_needs_stays(tmp_path, cache, user):
    source, use, *_ = CACHES[cache]
    _, refusal = best_edit(case_of(tmp_path, f"{source}{TRAINING.format(use=use)}{user}\n", ONLY_WAY))

    assert f"no longer has its cache, which `{user}`" in refusal
