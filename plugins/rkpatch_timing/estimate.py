"""Where a model's time goes, for the report."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rkpatch import RESHAPES, Job, Node, Severity
from rkpatch_build import Layer
from rkpatch_timing import fusion
from rkpatch_timing.compiled import work_of_layer
from rkpatch_timing.rates import Rates, Work
from rkpatch_timing.shapes import ShapeModel

MOST_LAYERS, MOST_SHOWN = 12, 3  # in the JSON and the page; in a terminal
KINDS = {  # by a part of the operator's name, which compilers extend with what they fuse
    "attention": ("Attention",),
    "convolutions and products": ("Conv", "MatMul", "Gemm"),
    "recurrent layers": ("LSTM", "GRU", "RNN"),
    "normalisation and softmax": ("Norm", "Softmax"),
    "pools and resizing": ("Pool", "Reduce", "Resize", "Upsample", "GridSample"),
    "copies": (*RESHAPES, "Transpose", "Concat", "Split", "Slice", "Pad", "Gather", "Expand", "Tile", "Window"),
}
CPU, CONVERSIONS, ELEMENTWISE = "layers on the CPU", "conversions", "elementwise layers"
UNLIKE = {  # the share above which a model is unlike those that the rates were fitted to
    CPU: 0.02,
    "attention": 0.2,
    "recurrent layers": 0.05,
    "normalisation and softmax": 0.15,
    CONVERSIONS: 0.1,
}


@dataclass
class Estimate:
    """The time of one form of a model on one NPU core. A chip with no published times has only the shares."""

    ms: float | None
    kinds: dict[str, float]  # the share of each, the largest first
    layers: dict[str, float]  # the same for the slowest layers, by the name of the user's node
    caveats: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, rates: Rates, rows: Iterable[tuple[str, str, Work]]) -> Estimate:
        """Each row has a layer's name, its kind and its work."""
        kinds, layers = defaultdict[str, float](float), defaultdict[str, float](float)
        for name, kind, work in rows:
            kinds[kind] += rates.nanoseconds_for(work)
            layers[name] += rates.nanoseconds_for(work)
        estimate = cls(None, _shares(kinds), dict(itertools.islice(_shares(layers).items(), MOST_LAYERS)))
        if rates.error is not None:
            estimate.ms = float(f"{sum(kinds.values()) / 1e6:.3g}")
            estimate.caveats = [
                f"the networks of the fit spend far less time in {kind}, so the error may be larger"
                for kind, most in UNLIKE.items()
                if estimate.kinds.get(kind, 0) > most
            ]
        return estimate


def _shares(times: Mapping[str, float]) -> dict[str, float]:
    total = sum(times.values())
    return {
        key: round(times[key] / total, 4) for key in sorted(times, key=times.__getitem__, reverse=True) if times[key]
    }


@dataclass
class Time:
    """The key `time` of a report."""

    precision: str
    error: float | None  # the largest of `compiled`, on networks that were left out of the fit
    before: Estimate  # from the shapes of the simplified model
    after: Estimate  # from the shapes of the patched model
    compiled: Estimate | None = None  # from the compiler's table, for the first file

    @property
    def best(self) -> Estimate:
        return self.compiled or self.after

    def summary(self) -> Iterator[str]:
        if self.error is None:
            yield "no times of this chip are published, so there is no estimate in milliseconds"
            return
        if self.compiled:
            yield f"about {self.compiled.ms:g} ms on one NPU core, from the compiler's table"
        yield f"from shapes, in {self.precision}: {self.before.ms:g} ms as it came, {self.after.ms:g} ms as patched"
        yield f"never checked on a board; from the compiler's table, it is within {self.error:.0%} of published times"
        yield from self.best.caveats

    def lines(self) -> Iterator[str]:
        yield from self.summary()
        for title, shares in (("by kind", self.best.kinds), ("slowest", self.best.layers)):
            yield f"{title}: " + ", ".join(f"{name} {share:.0%}" for name, share in list(shares.items())[:MOST_SHOWN])


def from_table(rates: Rates, layers: Sequence[Layer]) -> Estimate:
    def row(layer: Layer) -> tuple[str, str, Work]:
        work = work_of_layer(layer)
        return layer.name, CPU if work.cpu_element else _kind(layer.op), work

    return Estimate.of(rates, map(row, layers))


def from_shapes(model: ShapeModel, job: Job) -> Estimate:
    def row(node: Node) -> tuple[str, str, Work]:
        work = model.work(node)
        if work.layer and any(finding.severity is Severity.CPU for finding in job.judge.findings(node)):
            return node.origin, CPU, Work(layer=1, cpu_element=max(work.byte / model.width, node.writes[0].size))
        if work.layer:
            op = "Attention" if work.score else "Norm" if fusion.norm_around(node) else node.op
            return node.origin, _kind(op), work
        return node.origin, _kind("Conv"), work  # it is fused with one

    return Estimate.of(model.rates, map(row, job.graph.nodes))


def _kind(op: str) -> str:
    if "DataConvert" in op or op == "Cast":
        return CONVERSIONS
    return next((kind for kind, parts in KINDS.items() if any(part in op for part in parts)), ELEMENTWISE)
