"""`rkpatch check` and `rkpatch apply`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import rkpatch
from rkpatch import Command, Report, UsageError
from rkpatch_cli.model_command import ModelArgument, model_command


@model_command
def check(model: ModelArgument, **options: Any) -> Report:
    """List a model's unsupported operators and other problems, and whether `apply` fixes them. Changes nothing."""
    return rkpatch.check(model, **options)


@model_command
def apply(
    model: ModelArgument,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="OUT", help="Where to save it.")] = None,
    in_place: Annotated[bool, typer.Option("--in-place", help="Save it over MODEL.")] = False,
    partial: Annotated[bool, typer.Option("--partial", help="Save it even if some nodes cannot be fixed.")] = False,
    **options: Any,
) -> Report:
    """Rewrite a model to fit a chip, verify it, and save it. Needs no vendor software."""
    if (output is None) != in_place:
        raise UsageError("Say where to save the patched model: either with -o OUT, or with --in-place.")
    return rkpatch.apply(model, output, in_place=in_place, partial=partial, **options)


@rkpatch.hookimpl(tryfirst=True)
def rkpatch_commands() -> list[Command]:
    return [Command("check", check), Command("apply", apply)]
