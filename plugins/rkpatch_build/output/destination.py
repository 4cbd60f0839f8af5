"""Move a build's files from the scratch folder to where the user wants them."""

from __future__ import annotations

import json
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

import rkpatch
from rkpatch_build.output import kit_folder
from rkpatch_build.output.report import BuildReport, Built


class Delivery:
    def __init__(self, path: Path, inputs: Collection[Path], report: BuildReport) -> None:
        rkpatch.check_destination(path, inputs)  # first, since a folder may have no name to add to
        self._log, self._inputs, self._report = _beside(path, ".log"), inputs, report
        for written in (_beside(path, ".json"), self._log):
            rkpatch.check_destination(written, inputs)

    def deliver_log(self, log: Path) -> None:
        if log.exists():
            self._copy(log, self._log)
            self._report.log = str(self._log)

    def deliver(self, built: Built, file: Path, facts: dict[str, Any], suffix: str) -> None:
        """Write a compiled file with its manifest, or a kit that stands in for it."""
        path = Path(built.file)
        if file.is_dir():
            kit, product = _beside(path, ".kit"), f"model{suffix}"
            (file / f"{product}.json").write_bytes(
                _spelled(facts | {"sha256": None, "files": kit_folder.contents(file)})
            )
            self._report.warnings += kit_folder.swap_in(file, kit, product, self._inputs)
            if path.exists():
                self._report.warnings.append(f"{path} is from an earlier build, and does not belong to this kit.")
            built.file, built.manifest = str(kit), str(kit / f"{product}.json")
        else:
            rkpatch.check_destination(manifest := _beside(path, ".json"), self._inputs)
            with rkpatch.atomic_write(manifest) as sink:  # it lands only once its model has
                sink.write(_spelled(facts | {"sha256": kit_folder.sha256(file)}))
                self._copy(file, path)
            built.manifest = str(manifest)
        self._report.output = ", ".join(each.file for each in self._report.builds if each.manifest)

    def _copy(self, source: Path, destination: Path) -> None:
        rkpatch.check_destination(destination, self._inputs)
        with source.open("rb") as content, rkpatch.atomic_write(destination) as sink:
            shutil.copyfileobj(content, sink)


def _spelled(facts: dict[str, Any]) -> bytes:
    return (json.dumps(facts, indent=2, ensure_ascii=False) + "\n").encode()


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)
