"""A value that was computed once, and now is at each use, was kept only to save work.

It holds no noise, the first call did nothing else, and no other code puts a value of its own in its place.
"""

import ast
from collections.abc import Iterator

from gradrepair.analysis.access import callee, container, dotted, reads
from gradrepair.analysis.torch_names import is_draw
from gradrepair.analysis.training.frames import calls_in, text_key
from gradrepair.analysis.training.program import Program
from gradrepair.model import Reading
from gradrepair.verify.conditions import Patch, Refusal
from gradrepair.verify.conditions._versions import Versions, guards, quoted, versions_of

_EMPTY = frozenset({"dict", "OrderedDict", "WeakKeyDictionary", "WeakValueDictionary"})


def refusals(patch: Patch) -> Iterator[Refusal]:
    if Reading.RECOMPUTED not in patch.readings:
        return
    versions = versions_of(patch)
    program = versions.before
    once = list(_ran_once(versions))
    yield from _users_of_lost_decorators(versions)
    for statement, tested in once:
        calls = calls_in(statement)
        inner = (node for function in program.effects.functions_run_by(calls) for node in function.nodes)
        is_stale = program.calls.statement_key(statement) in program.witnessed.built
        if draw := next((node for node in (*calls, *inner) if is_draw(callee(node))), None):
            yield versions.refusal(statement, f"ran once, perhaps to keep the noise of {versions.quote(draw)}")
        elif not _only_computes(statement, is_stale, tested):
            yield versions.refusal(statement, f"ran {quoted(statement)} once, and would now do so each time")
        for path in _lasting(statement, program) if is_stale else ():
            if other := next((each for each in _stores(path, statement, program) if each not in dict(once)), None):
                yield versions.refusal(statement, f"no longer keeps `{path}`, which {versions.quote(other)} may set")


def _users_of_lost_decorators(versions: Versions) -> Iterator[Refusal]:
    """`table.cache_clear()` and `del self.table` work only while the function has its decorator."""
    before, after = versions.before, versions.after
    for body in (body for body in versions.bodies if body.old and body.new):
        scope = before.project.scope(body.old[0])
        lost = guards(body.old[0], before) - guards(body.new[0], after)
        for node in after.project.mentions(scope.name) if any(guard.startswith("@") for guard in lost) else ():
            is_set = isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load)
            is_asked = getattr(after.project.parent(node), "attr", "").startswith(("cache", "__wrapped__"))
            if is_set or is_asked:
                user = versions.quote(after.project.statement(node))
                yield versions.refusal(body.old[0], f"no longer has its cache, which {user} needs")


def _ran_once(versions: Versions) -> Iterator[tuple[ast.stmt, set[str]]]:
    """The statements that have lost a guard or left a constructor, each with what the guard tested."""
    before, after = versions.before, versions.after
    for body in versions.bodies:
        texts = set(map(text_key, body.new))
        remaining = {guard for each in body.new for guard in guards(each, after)}
        gone = [each for each in body.old if isinstance(each, ast.If) and text_key(each) not in texts]
        tested = {path for each in gone for path in reads(each.test)}
        for statement in body.old:
            lost = [guard for guard in guards(statement, before) - remaining if not guard.startswith(("For", "While"))]
            in_constructor = before.project.scope(statement).name == "__init__"
            is_stale = before.calls.statement_key(statement) in before.witnessed.stale
            if (in_constructor and is_stale and text_key(statement) not in texts) or (lost and not in_constructor):
                yield statement, tested


def _only_computes(statement: ast.stmt, is_stale: bool, tested: set[str]) -> bool:
    if any(callee(call).endswith("_") for call in calls_in(statement)):
        return False
    if not isinstance(statement, ast.Assign):
        return not isinstance(statement, ast.Expr | ast.AugAssign) or not calls_in(statement) + list(reads(statement))
    targets = (each for outer in statement.targets for each in getattr(outer, "elts", [outer]))
    return all(isinstance(each, ast.Name) or is_stale or container(each) in tested for each in targets)


def _lasting(statement: ast.stmt, program: Program) -> list[str]:
    """The attributes and globals that the statement assigns to."""
    scope = program.project.scope(statement)
    targets = (each for outer in getattr(statement, "targets", ()) for each in getattr(outer, "elts", [outer]))
    paths = (path for each in targets if (path := container(each)))
    return [path for path in paths if "." in path or scope.home_of(path) is not scope]


def _stores(path: str, own: ast.stmt, program: Program) -> Iterator[ast.stmt]:
    """The other statements that may put a value there, rather than empty it."""
    project, word = program.project, path.rpartition(".")[2]
    kind = project.scope(own).enclosing_class
    for node in project.mentions(word):
        outer, other = project.parent(node), project.scope(node).enclosing_class
        if not isinstance(node, ast.Attribute if "." in path else ast.Name):
            continue
        if dotted(node) == f"self.{word}" and kind and other and _are_unrelated(kind, other):
            continue
        statement = project.statement(node)
        is_stored = any(isinstance(getattr(each, "ctx", None), ast.Store) for each in (node, outer))
        if getattr(outer, "attr", "") in ("setdefault", "update") or (is_stored and not _empties(statement)):
            yield statement
    for call in (*project.calls_of("setattr"), *project.calls_of("register_buffer")):
        if word in (getattr(each, "value", None) for each in call.args) and not isinstance(call.args[-1], ast.Constant):
            yield project.statement(call)


def _are_unrelated(kind: ast.ClassDef, other: ast.ClassDef) -> bool:
    """Only two classes that inherit from nothing but `nn.Module` surely share no attribute."""
    bases = {(dotted(base) or "").rpartition(".")[2] for each in (kind, other) for base in each.bases}
    return kind is not other and bases <= {"Module", "object"}


def _empties(statement: ast.stmt) -> bool:
    match getattr(statement, "value", None):
        case None | ast.Constant(value=None) | ast.Dict(keys=[]):
            return True
        case ast.Call(args=[], keywords=[]) as call:
            return callee(call) in _EMPTY
    return False
