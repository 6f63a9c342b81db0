"""What the source shows of a function's parameters: which calls they refuse, and which of them nothing passes."""

import ast
import re

from gradrepair.analysis.access import Function
from gradrepair.analysis.project import Project, Scope


def refuses_a_keyword(function: Function | ast.Lambda, call: ast.Call) -> bool:
    """The call raises a `TypeError` before the function runs. A decorator may take other keywords than its function."""
    signature = function.args
    if signature.kwarg or (isinstance(function, Function) and function.decorator_list):
        return False
    names = {parameter.arg for parameter in (*signature.args, *signature.kwonlyargs)}
    return any(keyword.arg and keyword.arg not in names for keyword in call.keywords)


def is_only_called(project: Project, name: str) -> bool:
    """No function or class of this name is handed on, renamed or derived from, so its calls show every argument."""
    called = {call.func for call in project.calls_of(name)}
    return all(
        node in called or isinstance(node, Function | ast.ClassDef) or (isinstance(node, ast.alias) and not node.asname)
        for node in project.mentions(name)
    ) and not project.files_with(rf"\b{name}\s+as\b")


def is_in_an_unused_setter(project: Project, target: ast.Attribute) -> bool:
    """As in `def set_head(self, head): self.head = head`, where nothing in the project names `set_head`."""
    scope = project.scope(target)
    match project.parent(target):
        case ast.Assign(value=ast.Name(id=name)) if scope.owner:
            return _is_an_unchanged_parameter(scope, name) and _is_never_named(project, scope)
    return False


def _is_an_unchanged_parameter(scope: Scope, name: str) -> bool:
    match scope.bindings.get(name), scope.node:
        case [ast.arg()], ast.FunctionDef(args=signature):
            return not signature.defaults and not any(signature.kw_defaults)
    return False


def _is_never_named(project: Project, scope: Scope) -> bool:
    """Not in a string either, whole or by its first word, as `getattr` may take it. Python calls some by itself."""
    name = scope.name
    if name.startswith("__") or name == "forward":
        return False
    first_word = re.sub(r"(?<=[^_]_).*", "", name)
    in_a_string = rf"""["'](?:{name}["']|{first_word}["'{{%])"""
    delegations = {call.func for call in project.calls_of(name) if _delegates(project.scope(call), call, name)}
    return not project.files_with(in_a_string) and all(
        node in delegations or (isinstance(node, Function) and not node.decorator_list)
        for node in project.mentions(name)
    )


def _delegates(scope: Scope, call: ast.Call, name: str) -> bool:
    """A method of the same name only hands on what it was given."""
    given = [*call.args, *(keyword.value for keyword in call.keywords)]
    are_its_own = all(isinstance(each, ast.Name) and _is_an_unchanged_parameter(scope, each.id) for each in given)
    return scope.name == name and are_its_own
