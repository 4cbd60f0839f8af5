"""What a pass is given."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rkpatch.extras import Stash
from rkpatch.io import writer
from rkpatch.ir.graph import Graph
from rkpatch.job.passes import Pass
from rkpatch.job.report import Report
from rkpatch.options.options import Options
from rkpatch.plugin.manager import PluginManager
from rkpatch.rewrite.rules import Rule
from rkpatch.runtime.execution import Sample
from rkpatch.target.legality import Legality
from rkpatch.target.precisions import is_quantized
from rkpatch.target.target import Target
from rkpatch.verify.model_inputs import Samples

Progress = Callable[[str], None]  # is told what is being done


@dataclass(frozen=True)
class Companion:
    """A file to write beside the output."""

    suffix: str  # takes the place of the output's own
    content: Graph | str | bytes | None  # None if this run has no such file; one from an earlier run is then named
    is_needed: bool = False  # whether the output is incomplete without it

    def __post_init__(self) -> None:
        if not isinstance(self.content, Graph | str | bytes | None):
            raise TypeError(f"the content of {self.suffix} must be a Graph, text or bytes")
        if not self.suffix or Path(f"a{self.suffix}").name != f"a{self.suffix}":
            raise ValueError(f"{self.suffix!r} cannot be the end of a file name")


@dataclass
class Draft:
    """A model whose graph inputs and outputs are still being chosen: what an INTERFACE pass is given."""

    graph: Graph
    options: Options
    judge: Legality  # the legality check: `judge.findings(node)`
    rules: Sequence[Rule]
    passes: Sequence[Pass]  # those of the later stages
    report: Report
    progress: Progress
    plugins: PluginManager
    stash: Stash

    @property
    def target(self) -> Target:
        return self.judge.target

    @property
    def precision(self) -> str:
        """The one that the user named, or else the target's first."""
        return self.options.precision or self.target.precisions[0]

    @property
    def is_quantized(self) -> bool:
        """Whether the model is bound for an integer precision."""
        return is_quantized(self.precision)


@dataclass
class Job(Draft):
    """One model on its way to one target: what a pass is given. It also has all that a `Draft` has."""

    original: Graph  # as the INTERFACE passes left it; the result is verified against this
    dataset: Samples
    fitted_to: list[int] = field(default_factory=list)  # what the running step has asked of `samples_to_fit`

    @property
    def noise(self) -> Sample:
        """A raw sample that the model takes, for use when there is no dataset."""
        return self.dataset.noise

    def samples_to_fit(self, most: int) -> Iterator[Sample]:
        """Samples of the dataset to fit a change to. If the pass makes one, the model is verified on each of them."""
        self.fitted_to.append(most)
        return self.dataset.samples(most)

    def gather_companions(self) -> list[Companion]:
        return [companion for _, companion in self.plugins.gather("rkpatch_companions", Companion, job=self)]

    def save_companions(self, output: Path, inputs: Collection[Path]) -> None:
        for companion in self.gather_companions():
            path, content = output.with_name(output.stem + companion.suffix), companion.content
            if content is None:
                if path.exists():
                    self.report.warnings.append(f"{path} is from an earlier run, and does not belong to this output.")
                continue
            writer.check_destination(path, [*inputs, output])
            if isinstance(content, Graph):
                writer.save(content, path)
            else:
                with writer.atomic_write(path) as file:
                    file.write(content.encode() if isinstance(content, str) else content)
            self.report.companions.append(str(path))
