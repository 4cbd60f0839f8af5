"""Move a build's files from the scratch folder to where the user wants them."""

from __future__ import annotations

import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

import rkpatch
from rkpatch_build.report import BuildReport, Built

KIT = ".kit"  # ends the name of a folder that stands in for a compiled file


class Delivery:
    def __init__(self, path: Path, inputs: Collection[Path]) -> None:
        self._log, self._inputs = _beside(path, ".log"), inputs
        for written in (path, _beside(path, ".json"), self._log):
            rkpatch.check_destination(written, inputs)

    def deliver(self, report: BuildReport, log: Path, finished: Sequence[tuple[Built, Path | None, str]]) -> None:
        """Write the log, and each file with its manifest."""
        if log.exists():
            self._copy(log, self._log)
            report.log = str(self._log)
        for built, file, facts in finished:
            if file is not None:
                built.manifest = str(_beside(Path(built.file), ".json"))
                built.file += KIT * file.is_dir()
                with rkpatch.atomic_write(Path(built.manifest)) as sink:  # it lands only once its model has
                    sink.write(facts.encode())
                    self._copy(file, Path(built.file))
        report.output = ", ".join(built.file for built in report.builds if built.manifest) or None

    def _copy(self, source: Path, destination: Path) -> None:
        """In a folder, the deepest files go first, since the others name them."""
        files = sorted(filter(Path.is_file, [source, *source.rglob("*")]), key=lambda file: -len(file.parts))
        places = [destination / file.relative_to(source) for file in files]
        for place in places:
            rkpatch.check_destination(place, self._inputs)
        for file, place in zip(files, places):
            with file.open("rb") as content, rkpatch.atomic_write(place) as sink:
                shutil.copyfileobj(content, sink)


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)
