"""`rkpatch bundle`: the folder to copy to a board."""

from __future__ import annotations

import json
import shutil
import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from rkpatch import PathLike, Progress, Registry, Sample, UsageError, terminal
from rkpatch_build import Simulator
from rkpatch_build.output import folders
from rkpatch_cli.model_command import PluginFlag
from rkpatch_run import board_file, samples, stored
from rkpatch_run.portable.runner import Plan
from rkpatch_run.portable.steps import HostParts
from rkpatch_run.session import Session
from rkpatch_split import PLAN


def bundle(model: PathLike, output: PathLike, *sample: PathLike, progress: Progress = lambda _: None) -> list[str]:
    """Write the folder for a board: a built model, its manifest, a sample with the simulator's outputs, and programs.

    `sample` is the files of one sample; without any it is noise. Returns what the user should know, line by line.
    """
    path, folder, paths = Path(model), Path(output), list(map(Path, sample))
    with Session(path) as session, tempfile.TemporaryDirectory(prefix="rkpatch-") as scratch:
        if not isinstance(simulator := session.runtimes[0], Simulator):
            raise UsageError(f"{path} is not a compiled model. Make one with `rkpatch build`.")
        _check_place(folder, inputs := [*session.files, *paths])
        (draft := Path(scratch, "board")).mkdir()
        for file in _model_files(path, session):
            shutil.copyfile(file, draft / file.name)
        progress("Running the sample in the simulator")
        given = dict(samples.read_for(session.plans, samples.entries_in(paths, session.plans[0])[0])) if paths else {}
        for number, plan in enumerate(session.plans):
            passed = _write_test(session, plan, given.get(plan) or samples.noise_for(plan), draft / "test", number)
            if simulator.backend.has_python_runtime and not number:
                progress("Writing the demo in C")
                simulator.call("write_demo", passed, draft / "c_demo", f"model{simulator.backend.suffix}")
        if simulator.backend.has_python_runtime:
            steps = (step for plan in session.plans for step in plan.steps)
            (draft / "session.py").write_text(board_file.source(path.name, steps), encoding="utf-8")
        (draft / "contents.json").write_text(json.dumps({"files": folders.contents(draft)}, indent=2))
        return [*folders.swap_in(draft, folder, "contents", inputs), *_next_steps(session, folder)]


def _check_place(folder: Path, inputs: list[Path]) -> None:
    folders.check_place(folder, inputs)
    if folder.is_dir() and any(folder.iterdir()) and not (folder / "test" / "inputs_0.npz").exists():
        raise UsageError(f"{folder} holds other files. Name a new or an empty folder with -o.")


def _model_files(path: Path, session: Session) -> list[Path]:
    files = [name for file in session.files for name in (file, stored.beside(file, ".json"))]
    for step in (step for plan in session.plans for step in plan.steps if isinstance(step, HostParts)):
        for suffix in filter(None, (step.before, step.after, PLAN)):
            start = step.path.stem + suffix  # past 2 GB, a part's weights lie beside it
            files += [file for file in step.path.parent.iterdir() if file.name.startswith(start)]
    return [*files, *filter(Path.exists, [stored.beside(path, ".shapes.json")])]


def _write_test(session: Session, plan: Plan, sample: Sample, folder: Path, number: int) -> list[np.ndarray]:
    """Returns the arrays that the runtime was given."""
    calls: list[tuple[Sample, Sample]] = []
    network, run = plan.network, plan.network.run

    def record(tensors: dict[str, Any]) -> dict[str, Any]:
        calls.append(({facts["name"]: tensors[facts["name"]] for facts in network.inputs}, run(tensors)))
        return calls[-1][1]

    network.run = record  # type: ignore[method-assign]
    files = {"inputs": sample, "outputs": session.run(sample)}
    network.run = run  # type: ignore[method-assign]
    if calls and any(isinstance(step, HostParts) for step in plan.steps):
        files["npu_inputs"], files["npu_outputs"] = calls[0]
    for name, arrays in files.items():
        samples.save_arrays(arrays, folder / f"{name}_{number}.npz")
    batch = (
        (np.concatenate([x] * network.batch) if network.batch > 1 else x for x in calls[0][0].values()) if calls else ()
    )
    return list(map(network.as_passed, batch, network.inputs))


def _next_steps(session: Session, folder: Path) -> list[str]:
    manifest, backend = session.plans[0].network.manifest, session.runtimes[0].backend
    target = next((item for item in Registry.current().targets if item.name == manifest["target"]), None)
    if not backend.has_python_runtime:
        return [f"Wrote {folder}. This chip has no runtime that rkpatch can call, so the folder has no program."]
    lines = [f"Wrote {folder}. Copy it to a board with runtime {manifest['min_runtime_version']} or later."]
    if target and target.settings.get("zero_copy_only"):
        return [*lines, f"rknn-toolkit-lite2 does not run on {target.name}, so start from c_demo/README_EN.md"]
    return [*lines, "There, test it with: python session.py"]


def bundle_command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="What `build` wrote.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write it.")],
    sample: Annotated[
        list[Path] | None, typer.Argument(metavar="[SAMPLE]", help="To test the board with. Default: noise.")
    ] = None,
    plugin: PluginFlag = None,
) -> None:
    """Write a folder for the board: the model, a Python file that runs and tests it, and a demo in C."""
    with terminal.progress() as progress:
        lines = bundle(model, output, *sample or (), progress=progress)
    for line in lines:
        terminal.say(line)
