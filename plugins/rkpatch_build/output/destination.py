"""Move a build's files from the scratch folder to where the user wants them."""

from __future__ import annotations

import json
import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import rkpatch
from rkpatch_build.output import folders
from rkpatch_build.output.report import BuildReport, Built

SHAPES = ".shapes.json"


@dataclass(frozen=True)
class CompiledFile:
    """A backend's result, while it is still in the scratch folder."""

    path: Path  # a folder, for a kit
    built: Built
    manifest: dict[str, Any]
    source: Sequence[Path]  # what compiles to it again


class Destination:
    """The output path of a build. Nothing that is written there may replace one of the `inputs`."""

    def __init__(self, path: Path, inputs: Collection[Path]) -> None:
        rkpatch.check_destination(path, inputs)  # first, since a folder may have no name to add a suffix to
        self.path, self.inputs, self._log = path, inputs, _beside(path, ".log")
        for written in (_beside(path, ".json"), _beside(path, SHAPES), self._log):
            rkpatch.check_destination(written, inputs)
        folders.check_place(_beside(path, ".source"), inputs)

    def write_log(self, log: Path, report: BuildReport) -> None:
        if log.exists():
            self._copy(log, self._log)
            report.log = str(self._log)

    def write_files(self, files: Sequence[CompiledFile], suffix: str, report: BuildReport) -> None:
        """Write each compiled file or kit, with its manifest."""
        for file in files:
            if file.path.is_dir():
                report.warnings += self._write_kit(file, f"model{suffix}")
            else:
                report.warnings += self._write_source(file)
                self._write_model(file)
        self._write_index(files)
        report.output = ", ".join(file.built.file for file in files)

    def _write_index(self, files: Sequence[CompiledFile]) -> None:
        """Where each shape has its own file, the output's name stands for all of them."""
        index, names = _beside(self.path, SHAPES), [Path(file.built.file).name.removesuffix(".kit") for file in files]
        if names == [self.path.name]:
            index.unlink(missing_ok=True)
        else:
            with rkpatch.atomic_write(index) as sink:
                sink.write(_as_json({"format": 1, "files": names}))

    def _write_model(self, file: CompiledFile) -> None:
        path = Path(file.built.file)
        rkpatch.check_destination(manifest := _beside(path, ".json"), self.inputs)
        with rkpatch.atomic_write(manifest) as sink:  # it appears only after its model
            sink.write(_as_json(file.manifest | {"sha256": folders.sha256(file.path)}))
            self._copy(file.path, path)
        file.built.manifest = str(manifest)

    def _write_source(self, file: CompiledFile) -> list[str]:
        """Returns warnings."""
        (draft := file.path.with_name("source")).mkdir()
        for path in file.source:
            (draft / path.name).hardlink_to(path)
        contents = {"sha256": folders.sha256(file.path), "files": folders.contents(draft)}
        (draft / "contents.json").write_bytes(_as_json(contents))
        file.built.source = str(folder := _beside(Path(file.built.file), ".source"))
        return folders.swap_in(draft, folder, "contents", self.inputs)

    def _write_kit(self, file: CompiledFile, product: str) -> list[str]:
        """`product` is the file that the kit's script writes. Returns warnings."""
        path = Path(file.built.file)
        kit = _beside(path, ".kit")
        manifest = file.manifest | {"sha256": None, "files": folders.contents(file.path)}
        (file.path / f"{product}.json").write_bytes(_as_json(manifest))
        warnings = folders.swap_in(file.path, kit, product, self.inputs)
        if path.exists():
            warnings.append(f"{path} is from an earlier build, and does not belong to this kit.")
        file.built.file, file.built.manifest = str(kit), str(kit / f"{product}.json")
        return warnings

    def _copy(self, source: Path, destination: Path) -> None:
        rkpatch.check_destination(destination, self.inputs)
        with source.open("rb") as content, rkpatch.atomic_write(destination) as sink:
            shutil.copyfileobj(content, sink)


def _as_json(facts: dict[str, Any]) -> bytes:
    return (json.dumps(facts, indent=2, ensure_ascii=False) + "\n").encode()


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)
