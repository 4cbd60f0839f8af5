"""`rkpatch build` and `rkpatch toolchain`."""

from __future__ import annotations

import dataclasses
import json
import shlex
from collections import Counter, defaultdict
from pathlib import Path
from typing import Annotated, Any

import typer

import rkpatch
from rkpatch import Registry, Report, UsageError, terminal
from rkpatch_build.backend.interface import all_backends, find_backend
from rkpatch_build.pipeline import steps
from rkpatch_build.probe import profile_writer
from rkpatch_build.probe.small_graph_compiler import Bench
from rkpatch_build.toolchain import environments
from rkpatch_cli.model_command import JsonFlag, ModelArgument, PluginFlag, model_command


@model_command
def build_command(
    model: ModelArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="Where to write the compiled model.")],
    input_shape: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME:1,3,48,320", help="Pin a shape. Repeat a name for more.", rich_help_panel="The model"
        ),
    ] = None,
    partial: Annotated[bool, typer.Option("--partial", help="Compile despite problems; keep a failed file.")] = False,
    **options: Any,
) -> Report:
    """Patch a model, then quantize and compile it with the vendor's own compiler."""
    return steps.build(model, output, input_shape=_shape_sets(input_shape or []), partial=partial, **options)


def _shape_sets(texts: list[str]) -> list[dict[str, list[int]]]:
    """The first shape of each input goes with the others' first, and so on. A single shape goes with all."""
    by_name = defaultdict(list)
    for name, shape in map(rkpatch.parse_shape, texts):
        by_name[name].append(shape)
    count = max(map(len, by_name.values()), default=0)
    if any(len(shapes) not in (1, count) for shapes in by_name.values()):
        raise UsageError(f"--input-shape gives one input {count} shapes. Give each other input one, or as many.")
    sets = [{name: shapes[index % len(shapes)] for name, shapes in by_name.items()} for index in range(count)]
    return [each for index, each in enumerate(sets) if each not in sets[:index]]


toolchain_commands = typer.Typer(help="The vendors' compilers.", no_args_is_help=True)


@toolchain_commands.command()
def install(
    name: Annotated[str, typer.Argument(help="For example rknn2.")],
    version: Annotated[str | None, typer.Option(help="Default: the newest.")] = None,
    plugin: PluginFlag = None,
) -> None:
    """Make an environment for a vendor's compiler in your data folder."""
    backend = find_backend(name, Registry.current(plugin or ()))
    terminal.say(f"{backend.package} is its vendor's software, under the licence at {backend.licence}")
    with terminal.progress() as progress:
        toolchain = environments.install(backend, version, progress)
    terminal.say(f"{name} {toolchain.version} is installed in {toolchain.python.parent.parent}", "green")


@toolchain_commands.command("list")
def list_toolchains(plugin: PluginFlag = None, as_json: JsonFlag = False) -> None:
    """Show which compilers are here, and which can be installed."""
    rows = []
    for backend in all_backends(Registry.current(plugin or ())).values():
        found = environments.find_toolchains(backend)
        rows += [(item.name, item.version, item.origin, str(item.python)) for item in found]
        missing = [release for release in backend.releases if all(release.version != item.version for item in found)]
        rows += [(backend.name, release.version, "not installed", "") for release in missing]
    headings = ("name", "version", "status", "python")
    if as_json:
        print(json.dumps([dict(zip(headings, row)) for row in rows], indent=2))
    else:
        terminal.table(headings, rows)


@toolchain_commands.command()
def probe(
    target: Annotated[str, typer.Option("--target", "-t", metavar="CHIP", help="The chip to compile for.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.toml", help="Where to write the profile.")],
    toolkit_version: Annotated[str | None, typer.Option(metavar="V", help="Default: the installed release.")] = None,
    ops: Annotated[str, typer.Option(metavar="A,B", help="Measure only these operators, and keep the rest.")] = "",
    plugin: PluginFlag = None,
) -> None:
    """Compile small graphs of every operator, and write the results as a target profile."""
    registry = Registry.current(plugin or ())
    bench = Bench.of(registry.target(target), registry, toolkit_version)
    release = (target.lower(), bench.toolchain.version)
    same_release = (t for t in registry.targets if (t.name, t.toolkit_version) == release)
    bench = dataclasses.replace(bench, target=next(same_release, bench.target))
    rkpatch.check_destination(output, ())
    with terminal.progress() as progress:
        chosen = [op for op in ops.split(",") if op]
        verdicts = profile_writer.probe(bench, target, chosen, output, progress)
    if chosen:
        terminal.table(("operator", "form", "status"), [(op, words, s) for (op, _), (s, words) in verdicts.items()])
    counts = Counter(status for status, _ in verdicts.values())
    terminal.say(f"{len(verdicts)} forms: {', '.join(f'{count} {status}' for status, count in counts.most_common())}")
    terminal.say(f"Wrote {output}. Use it with --target {shlex.quote(str(output))}", "green")
