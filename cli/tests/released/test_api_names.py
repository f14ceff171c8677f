"""Each name, parameter and member in api.txt is still there.

A class that `tcprof.api` does not export may have any name and module. It is found as a user finds it:
through the annotation of the function or the member that gives it.
"""

import ast
import contextlib
import enum
import functools
import inspect
import typing
from pathlib import Path

import pytest

from tcprof import api

#: The descriptions of each name: one for each release that added to it.
RELEASED = {}
for description in ast.parse(Path(__file__).with_name("api.txt").read_text()).body:
    RELEASED.setdefault(description.name, []).append(description)
EXPORTED = [name for name in RELEASED if not name.startswith("_")]


def leaves(annotation):
    """The classes and the literal values that an annotation mentions."""
    parts = annotation if isinstance(annotation, list) else typing.get_args(annotation)
    return [leaf for part in parts for leaf in leaves(part)] if parts else [annotation]


def members(cls):
    """What can follow an instance and a dot, each with its annotation if it has one."""
    found = dict.fromkeys(name for base in cls.__mro__ for name in vars(base))
    for name in found:
        member = inspect.getattr_static(cls, name, None)
        if isinstance(member, property | functools.cached_property):
            getter = getattr(member, "fget", None) or member.func
            # numpy's types may be imported for the type checker alone.
            with contextlib.suppress(NameError):
                found[name] = typing.get_type_hints(getter).get("return")
    if not issubclass(cls, enum.Enum):
        found |= typing.get_type_hints(cls)
    return found | dict.fromkeys(getattr(cls, "__members__", ()))


def lost_parameters(released, function, where):
    today = inspect.signature(function).parameters
    positions = [name for name, each in today.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    positional = [each.arg for each in released.args]
    defaults = [None] * (len(positional) - len(released.defaults)) + released.defaults + released.kw_defaults
    names = positional + [each.arg for each in released.kwonlyargs]
    if positions[: len(positional)] != positional:
        yield f"{where} takes {positions} by position, and took {positional}"
    for name, default in zip(names, defaults, strict=True):
        if name not in today:
            yield f"{where} has lost the parameter {name}"
        elif default and today[name].default is inspect.Parameter.empty:
            yield f"{where} has lost the default of {name}"
    for name, each in today.items():
        variadic = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        if name not in names and each.default is each.empty and not variadic:
            yield f"{where} requires {name}"


def lost_in_annotation(released, annotation, where, seen):
    found = leaves(annotation)
    classes = [each for each in found if inspect.isclass(each)]
    words = [*found, *(value for each in classes if issubclass(each, enum.Enum) for value in each)]
    for node in ast.walk(released) if released else ():
        if isinstance(node, ast.Constant) and node.value not in words and str not in classes:
            yield f"{where} can no longer be {node.value!r}"
        elif isinstance(node, ast.Name):
            # In a union, the class that fits best is the one that was meant.
            fits = [lost_in_class(node.id, each, seen) for each in classes if each.__module__ != "builtins"]
            yield from min(fits, key=len, default=[f"{where} is no longer a {node.id}"])


def lost_in_function(released, function, where, seen):
    yield from lost_parameters(released.args, function, where)
    annotations = {each.arg: each.annotation for each in (*released.args.args, *released.args.kwonlyargs)}
    for name, annotation in (annotations | {"return": released.returns}).items():
        if annotation:
            today = typing.get_type_hints(function).get(name)
            yield from lost_in_annotation(annotation, today, f"{where}: {name}", seen)


def lost_in_class(name, cls, seen):
    if (name, cls) in seen:
        return seen[name, cls]
    lost = seen[name, cls] = []
    today = members(cls)
    for node in (node for description in RELEASED[name] for node in description.body):
        match node:
            case ast.FunctionDef(name="__init__"):
                lost += lost_parameters(node.args, cls, name)
            case ast.FunctionDef(name=member) if inspect.isfunction(getattr(cls, member, None)):
                lost += lost_in_function(node, getattr(cls, member), f"{name}.{member}", seen)
            case ast.Expr(value=ast.Name(id=member)) if member in today:
                if inspect.isfunction(getattr(cls, member, None)):
                    lost.append(f"{name}.{member} has become a method")
            case ast.AnnAssign(target=ast.Name(id=member)) if member in today:
                lost += lost_in_annotation(node.annotation, today[member], f"{name}.{member}", seen)
            case ast.Assign(targets=[ast.Name(id=member)]) if getattr(cls, member, None) == node.value.value:
                pass
            case _:
                lost.append(f"{name} ({cls.__name__}) has lost `{ast.unparse(node).splitlines()[0]}`")
    lost[:] = dict.fromkeys(lost)
    return lost


@pytest.mark.parametrize("name", EXPORTED)
def test_nothing_is_lost(name):
    assert name in api.__all__
    today = getattr(api, name)
    if isinstance(RELEASED[name][0], ast.ClassDef):
        assert lost_in_class(name, today, {}) == []
    else:
        for released in RELEASED[name]:
            assert list(lost_in_function(released, today, name, {})) == []


def test_every_released_name_is_used_by_a_test():
    tree = ast.parse(Path(__file__).with_name("test_api_calls.py").read_text())
    used = {n.attr for n in ast.walk(tree) if isinstance(n, ast.Attribute) and ast.unparse(n.value) == "api"}
    assert len(EXPORTED) == 59 and set(EXPORTED) - used == set()
