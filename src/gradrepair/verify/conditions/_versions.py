"""The two versions of a program side by side, for the conditions on order."""

import ast
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from gradrepair.analysis.access import Function, own_parts
from gradrepair.analysis.project import Scope
from gradrepair.analysis.training.frames import scope_key, text_key
from gradrepair.analysis.training.operations import Role, operation_at
from gradrepair.analysis.training.outline import Point
from gradrepair.analysis.training.program import Program, program_of
from gradrepair.analysis.training.sources import Cut, cut_at
from gradrepair.model import Fault, FaultKind, Site
from gradrepair.source import Workspace
from gradrepair.verify.conditions import Patch, Refusal, place_name

_OF_ORDER = (
    FaultKind.STEP_BEFORE_BACKWARD,
    FaultKind.STALE_FORWARD,
    FaultKind.CARRIED_GRAPH,
    FaultKind.SECOND_BACKWARD,
)
_LONGEST_QUOTE = 48


@dataclass(frozen=True)
class Body:
    """The statements of one function, or of a file's top level, before and after the patch."""

    old: list[ast.stmt]
    new: list[ast.stmt]


class Versions:
    def __init__(self, before: Workspace, after: Workspace, faults: tuple[Fault, ...]) -> None:
        self.before = program_of(before, faults)
        self.after = self.before.edited(after)
        self.mends_order = any(fault.kind in _OF_ORDER for fault in faults)
        old, new = before.changed(), after.changed()
        self._paths = sorted(path for path in {*old, *new} if old.get(path) != new.get(path))

    @cached_property
    def bodies(self) -> list[Body]:
        """Those that the patch changes."""
        found: dict[Hashable, Body] = defaultdict(lambda: Body([], []))
        for path in (path for path in self._paths if path in self.after.project.entered):
            for scope in self.before.project.file(path).scopes.values():
                found[scope_key(scope)].old.extend(statements_of(scope))
            for scope in self.after.project.file(path).scopes.values():
                found[scope_key(scope)].new.extend(statements_of(scope))
        return [
            body
            for body in found.values()
            if [placed(each, self.before) for each in body.old] != [placed(each, self.after) for each in body.new]
        ]

    @cached_property
    def changes_training(self) -> bool:
        """The patch may change when gradients are given, read or zeroed."""

        def operations(statements: list[ast.stmt], program: Program) -> list[Hashable]:
            nodes = ((each, node) for each in statements for part in own_parts(each) for node in ast.walk(part))
            found = ((each, operation_at(node, program.calls)) for each, node in nodes)
            return [(ast.unparse(operation.node), guards(each, program)) for each, operation in found if operation]

        return self.mends_order or any(
            operations(body.old, self.before) != operations(body.new, self.after) for body in self.bodies
        )

    @cached_property
    def new_cuts(self) -> list[Cut]:
        """The places at which only the patched program stops a gradient."""
        found = []
        for body in self.bodies:
            old, new = _cuts(body.old, self.before), _cuts(body.new, self.after)
            unchanged = {(operand, text) for operand, text, _ in old}
            more = Counter(operand for operand, _ in {each[:2] for each in new}) - Counter(o for o, _ in unchanged)
            found += [cut for operand, text, cut in new if operand in more and (operand, text) not in unchanged]
        return found

    def counterparts(self, *roles: Role) -> Iterator[tuple[Point | None, list[Point]]]:
        """Each such operation of the old program with what has become of it, then those that are only in the new."""
        old, new = ({point.key: point for point in each.outline.of(*roles)} for each in (self.before, self.after))
        yield from ((old[key], [new[key]]) for key in old if key in new)
        gone, come = [old[key] for key in old if key not in new], [new[key] for key in new if key not in old]
        if len(gone) == len(come):
            yield from ((was, [now]) for was, now in zip(gone, come, strict=True))
        else:
            yield from [(was, come) for was in gone] if gone else [(None, come)]

    def refusal(self, node: ast.AST, reason: str) -> Refusal:
        """At a node of either version."""
        return Refusal(self._site(node), reason)

    def quote(self, node: ast.AST) -> str:
        """The node's code and its place, for a reason."""
        return f"{quoted(node)} ({place_name(self._site(node), self.before.project.workspace)})"

    def _site(self, node: ast.AST) -> Site:
        old, new = self.before.project, self.after.project
        if any(node in old.file(path).places for path in self._paths):
            return old.site(node)
        if not any(node in new.file(path).places for path in self._paths):
            return (old if old.has(node) else new).site(node)
        text = text_key(new.statement(node))
        twin = next((each for body in self.bodies for each in body.old if text_key(each) == text), None)
        return old.site(twin) if twin else new.workspace.original(new.site(node))


def versions_of(patch: Patch) -> Versions:
    return _versions(patch.before, patch.after, patch.faults)


_versions = lru_cache(maxsize=2)(Versions)


def statements_of(scope: Scope) -> list[ast.stmt]:
    return [
        node for node in scope.nodes if isinstance(node, ast.stmt) and not isinstance(node, Function | ast.ClassDef)
    ]


def placed(statement: ast.stmt, program: Program) -> Hashable:
    """The statement with all that decides how often it runs, and whether it builds graph."""
    managers = (text_key(outer) for outer in program.project.ancestors(statement) if isinstance(outer, ast.With))
    return text_key(statement), guards(statement, program), tuple(managers)


def guards(statement: ast.stmt, program: Program) -> frozenset[str]:
    """The branches, loops, early returns and decorators of its function that decide how often a statement runs."""
    found, inner = set(), statement
    for outer in program.project.ancestors(statement):
        for block in (getattr(outer, field, None) for field in ("body", "orelse")):
            if isinstance(block, list) and inner in block:
                exits = (each for each in block[: block.index(inner)] if isinstance(each, ast.If))
                found |= {f"not {text_key(each)}" for each in exits if isinstance(each.body[-1], ast.Return)}
                if isinstance(outer, ast.If | ast.For | ast.While):
                    found.add(text_key(outer) if block is outer.body else f"not {text_key(outer)}")
        if isinstance(outer, Function):
            return frozenset(found | {f"@{ast.unparse(each)}" for each in outer.decorator_list})
        inner = outer if isinstance(outer, ast.stmt) else inner
    return frozenset(found)


def quoted(node: ast.AST) -> str:
    code = ast.unparse(node).partition("\n")[0]
    return f"`{code if len(code) <= _LONGEST_QUOTE else code[: _LONGEST_QUOTE - 3] + '...'}`"


def _cuts(statements: list[ast.stmt], program: Program) -> list[tuple[str, str, Cut]]:
    """Each cut, after the code of its operand and of its statement."""
    nodes = ((each, node) for each in statements for part in own_parts(each) for node in ast.walk(part))
    cuts = ((each, cut_at(node, program.calls)) for each, node in nodes)
    return [(ast.unparse(cut.operand), text_key(each), cut) for each, cut in cuts if cut]
