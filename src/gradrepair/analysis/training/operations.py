"""Recognises what gives, reads and zeroes gradients."""

import ast
import re
from dataclasses import dataclass
from enum import Enum, auto

from gradrepair.analysis.access import callee, dotted
from gradrepair.analysis.callables import Foreign
from gradrepair.analysis.training.frames import Calls, last_word

OPTIMIZERS = re.compile(r"\w*(Adam\w*|SGD\w*|Ada(delta|factor|grad)|LBFGS|Lamb|Lion|Muon|RMSprop|Rprop|Optimizer)")
_SCHEDULERS = re.compile(r".*(LR|LROnPlateau|WarmRestarts|[Ss]chedul\w*|sched\w*|profile\w*)")
_LEAVE_GRADIENTS = frozenset(
    {"append", "dict", "isinstance", "list", "prepare", "print", "save", "setup", "tuple", "type", "zip"}
) | {"enumerate", "len", "str", "toggle_optimizer", "unscale_", "untoggle_optimizer"}
_CLIPS = frozenset({"clip_grad_norm", "clip_grad_norm_", "clip_grad_value_", "clip_gradients"})
_HOOKS = re.compile(r"register_(\w*backward\w*_|post_accumulate_grad_)?hook|watch")


class Role(Enum):
    BACKWARD = auto()  # adds to `.grad`
    ASSIGN = auto()  # `p.grad = ...`
    GRAD = auto()  # `torch.autograd.grad`, which crosses a graph and leaves `.grad` alone
    STEP = auto()  # an optimizer's, or any call that is handed the optimizer
    READ = auto()  # any other use of `.grad`: an update by hand, clipping, logging
    HOOK = auto()  # from then on, reads in every backward
    ZERO = auto()


@dataclass(frozen=True)
class Operation:
    role: Role
    node: ast.expr
    subject: ast.expr  # the loss, or else the optimizer, module or leaf

    def keyword(self, name: str) -> ast.expr | None:
        return next((each.value for each in getattr(self.node, "keywords", ()) if each.arg == name), None)

    @property
    def inputs(self) -> ast.expr | None:
        """The only leaves that it gives a gradient, if it says so."""
        return self.subject if self.role is Role.ASSIGN else self.keyword("inputs")

    @property
    def retains(self) -> ast.expr | None:
        """What decides that it keeps its graph; None if it always frees it."""
        flag = self.keyword("retain_graph") or self.keyword("create_graph")
        return None if isinstance(flag, ast.Constant) and not flag.value else flag

    @property
    def sets_to_none(self) -> bool:
        """A zeroing after which an optimizer passes the leaf by, rather than step it with a gradient of 0."""
        call = self.node if isinstance(self.node, ast.Call) else None
        flags = [*call.args, *(keyword.value for keyword in call.keywords)] if call else []
        return callee(self.node) != "zero_" and all(getattr(flag, "value", None) is True for flag in flags)


def operation_at(node: ast.AST, calls: Calls) -> Operation | None:
    """What the node itself does to gradients. A call of the project's own function does nothing itself."""
    if isinstance(node, ast.Attribute) and node.attr == "grad":
        return _on_attribute(node, calls)
    if not isinstance(node, ast.Call):
        return None
    operation = _on_call(node, calls)
    return None if operation is None or calls.is_own(node) else operation


def _on_attribute(node: ast.Attribute, calls: Calls) -> Operation | None:
    parent, statement = calls.project.parent(node), calls.project.statement(node)
    if (isinstance(parent, ast.Call) and parent.func is node) or last_word(node.value) in ("autograd", "func", "self"):
        return None
    match statement:
        case ast.Assign(targets=[ast.Attribute(attr="grad") as target], value=value):
            if target is node:
                return Operation(Role.ZERO if isinstance(value, ast.Constant) else Role.ASSIGN, node, node.value)
            if dotted(target) == dotted(node):
                return None
        case ast.Delete():
            return Operation(Role.ZERO, node, node.value)
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr="zero_" | "detach_")) as call):
            if node in (owner, getattr(owner, "value", None)):
                return Operation(Role.ZERO, call, node.value) if callee(call) == "zero_" else None
    only_tested = isinstance(parent, ast.Compare) and isinstance(parent.ops[0], ast.Is | ast.IsNot)
    return None if only_tested else Operation(Role.READ, node, node.value)


def _on_call(call: ast.Call, calls: Calls) -> Operation | None:
    name, owner = callee(call), call.func.value if isinstance(call.func, ast.Attribute) else None
    first = call.args[0] if call.args else next((keyword.value for keyword in call.keywords), None)
    if name in ("backward", "manual_backward"):
        takes_the_loss = owner is None or name != "backward" or _runs_backwards(owner)
        loss = first if takes_the_loss and first else owner
        return Operation(Role.BACKWARD, call, loss) if loss else None
    if name == "grad" and first and (owner is None or last_word(owner) == "autograd"):
        return Operation(Role.GRAD, call, first)
    if name == "zero_grad" and owner:
        return Operation(Role.ZERO, call, owner)
    if name in _CLIPS and first:
        return Operation(Role.READ, call, first)
    if _HOOKS.fullmatch(name) and (subject := first if name == "watch" else owner):
        return Operation(Role.HOOK, call, subject)
    if name == "step" and owner and (is_optimizer(owner, calls) or not call.args) and not _schedules(owner, calls):
        return Operation(Role.STEP, call, owner)
    if name in _LEAVE_GRADIENTS or _SCHEDULERS.fullmatch(name) or name[:1].isupper():
        return None
    given = (*call.args, *(keyword.value for keyword in call.keywords))
    handed = next((each for each in given if last_word(each) and is_optimizer(each, calls)), None)
    if name == "step" and owner and "scaler" in last_word(owner).lower():
        handed = first
    return Operation(Role.STEP, call, handed) if handed else None


def is_optimizer(node: ast.expr, calls: Calls) -> bool:
    """It was made as one, or has the name of one and is zeroed."""
    word = last_word(node)
    if "opt" in word.lower():
        zeroings = calls.project.calls_of("zero_grad")
        if any(last_word(getattr(call.func, "value", call)) == word for call in zeroings):
            return True
    makers = (thing.made_by for thing in calls.callables.meaning(node) if isinstance(thing, Foreign))
    return any(map(OPTIMIZERS.fullmatch, makers))


def _runs_backwards(owner: ast.expr) -> bool:
    return re.search(r"autograd|accelerator|engine|fabric|strategy", last_word(owner)) is not None


def _schedules(owner: ast.expr, calls: Calls) -> bool:
    """It has the name of a scheduler, or is only ever assigned one."""
    word, project = last_word(owner), calls.project
    stores = (node for node in project.mentions(word) if isinstance(getattr(node, "ctx", None), ast.Store))
    values = [getattr(project.statement(node), "value", node) for node in stores] if word else []
    makers = [callee(value) for value in values if not isinstance(value, ast.Constant)]
    return bool(_SCHEDULERS.fullmatch(word) or (makers and all(map(_SCHEDULERS.fullmatch, makers))))
