"""The page of hooks and public names, read from the source."""

import ast
import importlib
import inspect
import textwrap

import rkpatch

MODULES = {
    "rkpatch.hooks": "Hooks. Put each under `@rkpatch.hookimpl`.",
    "rkpatch": "What programs and plugins may use.",
    "rkpatch.terminal": "For a plugin's command. Whatever comes from a model or a log is shown as plain text.",
    "rkpatch.testing": "For a plugin's tests.",
    "rkpatch_build": "For a vendor's backend.",
}


def definitions(module):
    """Each name that a module defines or imports, with its statement and its file's lines."""
    source = inspect.getsource(module)
    for statement in ast.parse(source).body:
        if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
            yield statement.name, (statement, source.splitlines())
        elif isinstance(statement, ast.Assign):
            yield ast.unparse(statement.targets[0]), (statement, source.splitlines())
        elif (
            isinstance(statement, ast.ImportFrom)
            and module.__name__ != statement.module
            and hasattr(module, "__path__")
        ):
            found = dict(definitions(importlib.import_module(statement.module))) if "." in statement.module else {}
            yield from ((alias.name, found[alias.name]) for alias in statement.names if alias.name in found)


def outline(statement, lines):
    """A definition without its bodies, and with its fields' comments."""
    if isinstance(statement, ast.FunctionDef):
        is_property = any("property" in ast.unparse(decorator) for decorator in statement.decorator_list)
        returns = ast.unparse(statement.returns)
        return (
            f"{statement.name}: {returns}"
            if is_property
            else f"def {statement.name}({ast.unparse(statement.args)}) -> {returns}"
        )
    if not isinstance(statement, ast.ClassDef):
        return textwrap.dedent("\n".join(lines[statement.lineno - 1 : statement.end_lineno]))
    members = []
    for member in statement.body[bool(ast.get_docstring(statement)) :]:
        text = outline(member, lines)
        if not text.removeprefix("def ").startswith("_") or text.startswith("def __init__"):
            summary = isinstance(member, ast.FunctionDef) and ast.get_docstring(member)
            members += [f"# {summary.splitlines()[0]}"] if summary else []
            members.append(text)
    return "\n".join([f"class {statement.name}", textwrap.indent("\n".join(members), "    ")]).rstrip()


def entry(name, statement, lines):
    doc = isinstance(statement, (ast.FunctionDef, ast.ClassDef)) and ast.get_docstring(statement)
    text = outline(statement, lines)
    assert doc or "#" in text, f"{name} needs a docstring or a comment"
    return f"### {name}\n\n```text\n{text}\n```" + (f"\n\n{doc}" if doc else "")


def sections():
    for name, intro in MODULES.items():
        module = importlib.import_module(name)
        found = dict(definitions(module))
        yield f"## {name}\n\n{intro}"
        for public in getattr(module, "__all__", [key for key in found if key.startswith("rkpatch_")]):
            if not inspect.ismodule(getattr(module, public)):
                yield entry(public, *found[public])
    yield "## Commands from Python\n\nThe bundled plugins add these to `rkpatch`."
    for plugin, command in rkpatch.Registry().commands:
        if command.function and plugin.is_bundled:
            statement, lines = dict(definitions(inspect.getmodule(command.function)))[command.function.__name__]
            yield entry(command.name, statement, lines)
