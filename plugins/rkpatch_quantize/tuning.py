"""Try the rewrites for quantization in turn, and keep each that measures better."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterator

from rkpatch import Progress
from rkpatch_quantize.mixing.cost import Costs
from rkpatch_quantize.mixing.sensitivity import Site, rank_sites
from rkpatch_quantize.rewrites import openings
from rkpatch_quantize.rewrites.bias_correction import correct_biases
from rkpatch_quantize.rewrites.clipping import clip_by_effect, clip_ranges
from rkpatch_quantize.rewrites.equalization import equalize
from rkpatch_quantize.rewrites.masks import shrink_masks
from rkpatch_quantize.rewrites.weight_rounding import round_weights
from rkpatch_quantize.simulation.layers import Layer
from rkpatch_quantize.simulation.quantized import Quantized
from rkpatch_quantize.simulation.trial import Trial

Rewrite = Callable[[Quantized], Quantized | None]

TENSORS, WEIGHTS = False, True  # whether a site is constant
BOTH = (TENSORS, WEIGHTS)
RUINED = 2  # an excess at which a few sites hide what a rewrite does for all others
NEGLIGIBLE = 0.25  # an excess that adds 3% to one of 1
HARMLESS = 0.9  # a gain that is within the noise of measuring
MOST_CLIPPED = 3  # by their effect, which takes many runs for each
NOTABLE = 0.02  # the damage from which a site is worth a further layer


class Tuner:
    """The errors of tensors and of weights are measured apart, so that neither drowns a gain in the other."""

    def __init__(
        self,
        model: Quantized,
        trial: Trial,
        kept: Collection[str],
        costs: Costs | None,
        clips: bool,
        progress: Progress,
    ) -> None:
        """`kept` names the nodes that are wide in any case. `costs` is None if no others can be."""
        self.model, self.rewrites = model, list[str]()
        self.excess = trial.excess(model, model.layers_of(kept))  # with only those nodes wide
        self._trial, self._kept, self._costs, self._progress = trial, set(kept), costs, progress
        self._spared = self._kept  # the nodes that are wide while a rewrite is measured
        self._parts: dict[bool, float] = {}  # the excess that the other tensors cause, and the other weights
        self._steps = self._each_rewrite(clips)

    def tune(self, excess: float) -> None:
        """Go on until the model is within this excess, or no rewrite is left."""
        while self.excess > excess and (step := next(self._steps, None)):
            self._try(*step)

    def _each_rewrite(self, clips: bool) -> Iterator[tuple[str, Rewrite, Collection[bool]]]:
        """Each with its name, and the sites that it changes. Those that change the graph come first."""
        if (bits := self.model.arithmetic.bits) is None:
            return
        yield "finite masks", shrink_masks, BOTH
        self._spare(self._sites if self._costs and self.excess > RUINED else [])
        yield "equalisation", equalize, BOTH
        if bits > 8:
            return
        if not self._costs and any(openings.gated_activations(self.model.graph)):  # else 16 bits cost less
            yield "equalisation through gates", functools.partial(openings.open_gates, names=self._harmful()), BOTH
        if self.excess > RUINED and (layers := list(filter(self._is_dear_embedding, self.model.simulator.layers))):
            names = self._harmful() & {layer.outputs[0].name for layer in layers}
            opened = {layer.nodes[0].name for layer in layers if layer.outputs[0].name in names}
            self._spared, self._parts = self._spared - opened | self._kept, {}
            yield "equalisation of the embedding", functools.partial(openings.open_embeddings, names=names), BOTH
        if self._part(WEIGHTS) > NEGLIGIBLE:
            yield "careful rounding of weights", round_weights, [WEIGHTS]
        if clips:
            yield "clipping", clip_ranges, [TENSORS]
        if clips and not self._costs and self.excess > 1:
            yield "clipping by effect", self._clip_the_worst, [TENSORS]
        yield "bias correction", correct_biases, [TENSORS]

    def _try(self, name: str, rewrite: Rewrite, parts: Collection[bool]) -> None:
        self._progress(f"Trying {name}")
        if (candidate := rewrite(self.model)) is None:
            return
        found = {part: self._measure(candidate, part) for part in parts}
        gain = math.hypot(*map(self._part, parts)) / max(math.hypot(*found.values()), 1e-30)
        # A fused attention hides what a mask does, but the compiler may not fuse it, and float16 cannot hold it.
        is_better = gain > (HARMLESS if rewrite is shrink_masks else 1)
        if self._spared == self._kept:
            excess = math.hypot(*(found[part] if part in found else self._part(part) for part in BOTH))
        elif parts == BOTH:  # a new graph may cure the spared sites too
            excess = self._trial.excess(candidate, candidate.layers_of(self._kept))
        else:
            excess = self.excess
        if is_better or excess < self.excess / 2:
            self.model, self.excess, self._parts = candidate, excess, self._parts | found
            self.rewrites.append(name)

    def _clip_the_worst(self, model: Quantized) -> Quantized:
        sites = [site for site in rank_sites(model, self._trial, samples=3) if not site.value.is_constant]
        worst = [site.value for site in sites[:MOST_CLIPPED] if site.damage > NEGLIGIBLE**2]
        return clip_by_effect(model, worst, lambda candidate, value: self._trial.excess_from(candidate, [value]))

    def _part(self, part: bool) -> float:
        if part not in self._parts:
            self._parts[part] = self._measure(self.model, part)
        return self._parts[part]

    def _measure(self, model: Quantized, part: bool) -> float:
        sites = [site for site in model.rounded(model.layers_of(self._spared)) if site.is_constant == part]
        return self._trial.excess_from(model, sites)

    @functools.cached_property
    def _sites(self) -> list[Site]:
        """A quick ranking, of the model as it is when one is first needed."""
        self._progress("Finding the tensors that lose most")
        return rank_sites(self.model, self._trial, samples=1)

    def _spare(self, sites: list[Site]) -> None:
        """Leave the worst of them out of the measurements."""
        left = sum(site.damage for site in sites)
        for site in sites:
            if left > RUINED:
                left -= site.damage
                self._spared, self._parts = self._spared | {n.name for x in site.layers for n in x.nodes}, {}

    def _harmful(self) -> set[str]:
        """The names of the tensors that are worth a further layer. Equalising one evens out the weights around it."""
        sites = [site for site in self._sites if site.damage > NOTABLE]
        weighted = [site.layers[0] for site in sites if site.value.is_constant]
        around = (value for layer in weighted for value in (*layer.inputs, *layer.outputs))
        return {value.name for value in (*around, *(site.value for site in sites))}

    def _is_dear_embedding(self, layer: Layer) -> bool:
        """Whether to widen it costs far more than a factor in 16 bits."""
        if not self._costs or not openings.embedding_end(layer):
            return False
        return 4 * self._costs.of_conversion(layer.outputs[0], 2) < self._costs.of_widening(layer)
