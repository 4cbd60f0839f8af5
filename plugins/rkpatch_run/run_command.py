"""`rkpatch run`: a session for files."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import rkpatch
from rkpatch import Progress, UsageError, spell_shape, terminal
from rkpatch_build import Simulator
from rkpatch_cli.model_command import JsonFlag, PluginFlag
from rkpatch_data import Entry
from rkpatch_run import samples
from rkpatch_run.comparison import Comparison
from rkpatch_run.session import Session

ResultArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="What `apply` or `build` wrote.")]
MOST_SHOWN, TOP = 10, 3  # samples; classes


def run_command(
    model: ResultArgument,
    paths: Annotated[list[Path], typer.Argument(metavar="SAMPLE...", help="Pictures, arrays, folders or lists.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FOLDER", help="Save each sample's outputs as a .npz file.")
    ] = None,
    compare: Annotated[Path | None, typer.Option(metavar="ORIGINAL", help="Compare with this ONNX model.")] = None,
    min_cosine: Annotated[
        float | None, typer.Option(metavar="X", min=0, max=1, help="With --compare: fail below this.")
    ] = None,
    plugin: PluginFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a patched model in ONNX Runtime, or a compiled one in the vendor's simulator."""
    if min_cosine is not None and compare is None:
        raise UsageError("--min-cosine needs the original model. Name it with --compare.")
    with terminal.progress() as progress, Session(model) as session:
        facts = _run(session, samples.entries_in(paths, session.plans[0]), output, compare, min_cosine, progress)
    if as_json:
        print(json.dumps(facts, indent=2))
    else:
        _show(facts)
    raise typer.Exit(0 if facts["ok"] else 1)


def _run(
    session: Session,
    entries: Sequence[Entry],
    folder: Path | None,
    original: Path | None,
    min_cosine: float | None,
    progress: Progress,
) -> dict[str, Any]:
    is_simulated = isinstance(runtime := session.runtimes[0], Simulator)
    comparison = Comparison(original, is_exact=not is_simulated) if original else None
    destinations = _destinations(entries, folder)
    summaries = []
    for number, (entry, destination) in enumerate(zip(entries, destinations), 1):
        progress(f"Running sample {number} of {len(entries)}")
        plan, sample = next(samples.read_for(session.plans, entry))
        outputs = session.run(sample)
        if destination:
            samples.save_arrays(outputs, destination)
        if comparison:
            comparison.add(plan, sample, outputs)
        described = {name: _summarize(np.asarray(array)) for name, array in outputs.items()}
        summaries.append(
            {"files": list(map(str, entry)), "saved": destination and str(destination), "outputs": described}
        )
    faults = comparison.faults(min_cosine) if comparison else []
    return {
        "format": 1,
        "ok": not faults,
        "runs_in": f"the simulator of {runtime.backend.package}" if is_simulated else "ONNX Runtime",
        "samples": summaries,
        "accuracy": [dataclasses.asdict(output) for output in comparison.results()] if comparison else [],
        "other_shapes": dict(comparison.other_shapes) if comparison else {},
        "faults": faults,
    }


def _destinations(entries: Sequence[Entry], folder: Path | None) -> list[Path | None]:
    """Named after the samples, and numbered if two of these share a name."""
    if folder is None:
        return [None] * len(entries)
    stems = [entry[0].stem for entry in entries]
    stems = stems if len(set(stems)) == len(stems) else [f"{number}_{stem}" for number, stem in enumerate(stems)]
    paths = [folder / f"{stem}.npz" for stem in stems]
    inputs = {file.resolve() for entry in entries for file in entry}
    for path in paths:
        if path.resolve() in inputs:
            raise UsageError(f"The outputs would replace the sample {path}. Name another folder with -o.")
        rkpatch.check_destination(path, ())
    return list(paths)


def _summarize(array: np.ndarray) -> dict[str, Any]:
    facts: dict[str, Any] = {"dtype": array.dtype.name, "shape": list(array.shape)}
    if array.dtype.kind in "biuf" and (finite := array[np.isfinite(array)].astype(float)).size:
        facts |= {"min": finite.min(), "max": finite.max(), "mean": finite.mean()}
    if array.dtype.kind == "f":
        facts["not_finite"] = int((~np.isfinite(array)).sum())
        if array.size > 1 and array.ndim > 1 and array.size == array.shape[1]:
            facts["top"] = np.argsort(-array.ravel(), kind="stable")[:TOP].tolist()
    return facts


def _show(facts: dict[str, Any]) -> None:
    for sample in facts["samples"][:MOST_SHOWN]:
        terminal.section(" ".join(sample["files"]), (_describe(*item) for item in sample["outputs"].items()))
    terminal.section("Against the original", _describe_accuracy(facts))
    count, saved = len(facts["samples"]), facts["samples"][0]["saved"]
    verdict = f"Ran {count} sample{'s' * (count > 1)} in {facts['runs_in']}."
    verdict += f" The first {MOST_SHOWN} are shown; --json lists them all." if count > MOST_SHOWN else ""
    terminal.say(verdict + (f" Saved the outputs in {Path(saved).parent}" if saved else ""), "bold")
    for fault in facts["faults"]:
        terminal.say(f"The output {fault}.", "bold red")


def _describe(name: str, output: dict[str, Any]) -> str:
    line = f"{name}: {output['dtype']}{spell_shape(output['shape'])}"
    line += f", from {output['min']:.4g} to {output['max']:.4g}, mean {output['mean']:.4g}" if "min" in output else ""
    line += f"; {output['not_finite']} values are NaN or infinite" if output.get("not_finite") else ""
    return line + (f"; largest at {', '.join(map(str, output['top']))}" if "top" in output else "")


def _describe_accuracy(facts: dict[str, Any]) -> Iterator[str]:
    for output in facts["accuracy"]:
        top1 = "" if output["top1"] is None else f", top-1 agreement {output['top1']:.0%}"
        weakest = f"; {output['weakest']}: cosine {output['weakest_cosine']:.4f}" if output["weakest"] else ""
        yield f"{output['name']}: cosine {output['cosine']:.4f}, error {output['error']:.2%}{top1}{weakest}"
    for name, count in facts["other_shapes"].items():
        yield f"{name}: another shape on {count} of {len(facts['samples'])} samples, which are not compared"
