"""The page of hooks and public names, read from the source."""

import ast
import importlib
import importlib.metadata
import inspect
import textwrap

import rkpatch.public

ESSENTIALS = """rule rules_in require hookimpl Builder Node Value Constant Graph graph_pass Stage Job replace Flag
Options Section Report Target Finding Severity Command UsageError check apply Unfit""".split()  # noqa: SIM905
FIRST = {
    "rkpatch.hooks": "Put each hook under `@rkpatch.hookimpl`.",
    "rkpatch.testing": "For a plugin's tests.",
}
ADVANCED = {
    "rkpatch.terminal": "For a plugin's command. Whatever comes from a model or a log is shown as plain text.",
    "rkpatch_build": "For a vendor's backend.",
    "rkpatch_quantize": "For a measure of accuracy.",
    "rkpatch_run": "For a step that undoes a change to the inputs or outputs.",
}


def definitions(module):
    """Each name that a module defines or imports, with its statement and its file's lines."""
    source = inspect.getsource(module)
    for statement in ast.parse(source).body:
        if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
            yield statement.name, (statement, source.splitlines())
        elif isinstance(statement, (ast.Assign, ast.AnnAssign)):
            name = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            yield ast.unparse(name), (statement, source.splitlines())
        elif (
            isinstance(statement, ast.ImportFrom)
            and module.__name__ != statement.module
            and (hasattr(module, "__path__") or module is rkpatch.public)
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
    if isinstance(statement, ast.AnnAssign) and ast.unparse(statement).partition(" = ")[2].startswith("_"):
        field = f"{statement.target.id}: {ast.unparse(statement.annotation)}"  # without its private declaration
        if "class Options:" in lines:
            return f"{field}  # {next(flag.help for flag in rkpatch.CORE_FLAGS if flag.name == statement.target.id)}"
        return field if statement.col_offset else lines[statement.lineno - 1]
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


def top_level_names():
    """Those of the core, and those that the bundled plugins export."""
    found = dict(definitions(rkpatch.public))
    for export in importlib.metadata.distribution("rkpatch").entry_points.select(group="rkpatch.exports"):
        found[export.name] = dict(definitions(importlib.import_module(export.module)))[export.attr]
    return found


def module_section(name, title, intro):
    module = importlib.import_module(name)
    found = dict(definitions(module))
    yield f"## {title}\n\n{intro}"
    for public in getattr(module, "__all__", [key for key in found if key.startswith("rkpatch_")]):
        yield entry(public, *found[public])


def sections():
    names = top_level_names()
    yield "## rkpatch\n\nMost plugins need only these names. The others are under [Advanced](#advanced-rkpatch)."
    yield from (entry(name, *names.pop(name)) for name in ESSENTIALS)
    for name, intro in FIRST.items():
        yield from module_section(name, name, intro)
    yield "## Commands from Python\n\nThe bundled plugins add these to `rkpatch`."
    for plugin, command in rkpatch.Registry().commands:
        if command.function and plugin.is_bundled:
            statement, lines = dict(definitions(inspect.getmodule(command.function)))[command.function.__name__]
            yield entry(command.name, statement, lines)
    yield "## Advanced: rkpatch\n\nFor passes, commands and other tools. `rkpatch.schemas` looks up ONNX schemas."
    yield from (entry(name, *names[name]) for name in sorted(names))
    for name, intro in ADVANCED.items():
        yield from module_section(name, f"Advanced: {name}", intro)
