"""The text of a user's code, whatever its comments, its layout and Python's version."""

import __future__

import ast
import linecache
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType

import psutil

from bench.errors import InputError

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Patch = tuple[list[str], object]
"""The dotted name that a statement assigns to, and the statement's syntax."""

_of_script: dict[CodeType, object] = {}
"""A script may be edited while it runs."""


def function_syntax(function: FunctionType) -> object:
    """Its syntax tree, from a text that compiles to the very code that it runs."""
    code, file = function.__code__, Path(function.__code__.co_filename)
    in_script = function.__globals__.get("__name__") == "__main__"
    text = file.read_bytes() if file.is_file() else "".join(linecache.getlines(code.co_filename))
    running, flags = _bytecode(code), code.co_flags & __future__.annotations.compiler_flag
    for compiled, node in _definitions(text, flags).get(code.co_qualname, ()):
        if _bytecode(compiled) == running:
            syntax = _plain(node)
            if in_script:
                _of_script[code] = syntax
            return syntax
    if not in_script and file.is_file() and file.stat().st_mtime > psutil.Process().create_time():
        raise InputError(
            f"{file} has changed since {function.__name__} was imported. Import it again."
        )
    # Code typed at a prompt has no text, and only its bytecode tells it from another version.
    return _of_script.get(code, running)


def side_effects(file: str | None) -> tuple[list[str], list[Patch], list[str]]:
    """What a file registers, as with timm's `@register_model`, patches, and imports."""
    registered, patches, imports = [], [], []
    readable = file and file.endswith(".py") and Path(file).is_file()
    for node in _parse(Path(file).read_bytes()).body if file and readable else ():
        match node:
            case ast.FunctionDef() | ast.ClassDef():
                if any("register" in ast.unparse(each) for each in node.decorator_list):
                    registered.append(node.name)
            case ast.Assign(targets=[ast.Attribute() as target]):
                patches.append((ast.unparse(target).split("."), _plain(node)))
            case ast.Import():
                imports += [alias.name for alias in node.names]
            case ast.ImportFrom(module=str(module), level=0):
                imports += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return registered, patches, imports


def code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


@lru_cache(maxsize=256)
def _parse(text: str | bytes) -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


@lru_cache(maxsize=256)
def _definitions(text: str | bytes, flags: int) -> dict[str, list[tuple[CodeType, Definition]]]:
    """The functions in a text, by qualified name."""
    tree = _parse(text)
    nodes = [node for node in ast.walk(tree) if isinstance(node, Definition)]
    found: dict[str, list[tuple[CodeType, Definition]]] = {}
    # A notebook compiles each statement alone, which gives other bytecode.
    for part in (tree, *(ast.Module([statement], []) for statement in tree.body)):
        with warnings.catch_warnings(action="ignore"), suppress(SyntaxError):
            for code in code_objects(compile(part, "", "exec", flags, dont_inherit=True)):
                if defining := [node for node in nodes if _defines(node, code)]:
                    found.setdefault(code.co_qualname, []).append((code, defining[-1]))
    return found


def _defines(node: Definition, code: CodeType) -> bool:
    if not isinstance(node, ast.Lambda):
        first_line = min(each.lineno for each in (node, *node.decorator_list))
        return (node.name, first_line) == (code.co_name, code.co_firstlineno)
    # Several lambdas may share a line.
    start = node.body.lineno, node.body.col_offset
    end = node.body.end_lineno or 0, node.body.end_col_offset or 0
    return (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno) and any(
        start <= (line, column or 0) < end
        for line, _, column, end_column in code.co_positions()
        if line and end_column
    )


def _plain(node: object) -> object:
    """Unlike `ast.dump`, it leaves out empty fields, which each Python adds to, and docstrings."""
    if isinstance(node, list):
        return [_plain(item) for item in node if not _says_nothing(item)]
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.JoinedStr):
        return ["f", *(_plain(part) for part in node.values if getattr(part, "value", 0) != "")]
    if isinstance(node, ast.AST):
        fields = {name: _plain(value) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {k: v for k, v in fields.items() if v not in (None, [])}]
    return node


def _says_nothing(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _bytecode(value: object) -> object:
    if isinstance(value, CodeType):
        names = value.co_names, value.co_varnames, value.co_freevars
        steps = value.co_code.hex(), value.co_exceptiontable.hex()
        return [steps, names, value.co_argcount, [_bytecode(each) for each in value.co_consts]]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)
