"""Where a model's time goes, for the report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from rkpatch import RESHAPES, Job, Node, Severity
from rkpatch_build import Layer
from rkpatch_timing import fusion
from rkpatch_timing.compiled import work_of_layer
from rkpatch_timing.rates import Rates, Work
from rkpatch_timing.shapes import ShapeModel

MOST_LAYERS, MOST_SHOWN = 12, 4  # in the JSON and the page; in a terminal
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
        kinds, layers = Counter[str](), Counter[str]()
        for name, kind, work in rows:
            if ms := rates.nanoseconds_for(work) / 1e6:
                kinds.update({kind: ms})  # type: ignore[dict-item]
                layers.update({name: ms})  # type: ignore[dict-item]
        total = kinds.total()
        shares = [
            {key: round(ms / total, 4) for key, ms in top}
            for top in (kinds.most_common(), layers.most_common(MOST_LAYERS))
        ]
        unlike = [kind for kind, most in UNLIKE.items() if shares[0].get(kind, 0) > most]
        caveats = [f"the networks of the fit spend far less in {kind}, so the error may be larger" for kind in unlike]
        return cls(None, *shares) if rates.error is None else cls(float(f"{total:.3g}"), *shares, caveats)


@dataclass
class Time:
    """The key `time` of a report."""

    precision: str
    error: float | None  # the largest of `compiled`, on networks that were left out of the fit
    before: Estimate  # from the shapes of the simplified model
    after: Estimate  # from the shapes of the patched model
    compiled: Estimate | None = None  # from the compiler's table, for the first file

    def lines(self) -> Iterator[str]:
        best = self.compiled or self.after
        if self.error is None:
            yield "no times of this chip are published, so there is no estimate in milliseconds"
        else:
            if self.compiled:
                yield f"about {best.ms:g} ms on one NPU core, from the compiler's table"
            yield f"{self.before.ms:g} ms as it came and {self.after.ms:g} ms as patched, from shapes alone, in {self.precision}"
            fitted = "the fit" if self.compiled else "`build`'s estimate"
            yield f"never checked on a board; {fitted} is within {self.error:.0%} of published times that it has not seen"
        yield from best.caveats
        for title, shares in (("by kind", best.kinds), ("slowest", best.layers)):
            yield f"{title}: " + ", ".join(f"{name} {share:.0%}" for name, share in list(shares.items())[:MOST_SHOWN])


def from_table(rates: Rates, layers: Sequence[Layer]) -> Estimate:
    def row(layer: Layer) -> tuple[str, str, Work]:
        work = work_of_layer(layer)
        return layer.name, CPU if work.cpu_element else _kind(layer.op), work

    return Estimate.of(rates, map(row, layers))


def from_shapes(model: ShapeModel, job: Job) -> Estimate:
    def row(node: Node) -> tuple[str, str, Work]:
        work = model.work(node)
        if work.layer == 1 and any(finding.severity is Severity.CPU for finding in job.judge.findings(node)):
            return node.origin, CPU, Work(layer=1, cpu_element=max(work.byte / model.width, node.writes[0].size))
        if work.layer:
            return (
                node.origin,
                _kind("Attention" if work.score else "Norm" if fusion.norm_around(node) else node.op),
                work,
            )
        return node.origin, _kind("Conv"), work  # it is fused with one

    return Estimate.of(model.rates, map(row, job.graph.nodes))


def _kind(op: str) -> str:
    if "DataConvert" in op or op == "Cast":
        return CONVERSIONS
    return next((kind for kind, parts in KINDS.items() if any(part in op for part in parts)), ELEMENTWISE)
