"""The geometry of the page's pictures. The template turns it into SVG."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rkpatch_build import LayerError
from rkpatch_diagnose.sketches import Box

BOX_WIDTH, BOX_HEIGHT, GAP = 112, 34, 16
PLOT_WIDTH, PLOT_HEIGHT, LEFT, TOP = 900, 220, 48, 10
POINTS = 450  # beyond these, each stands for the worst of several layers
LEAST_ERROR = 1e-4


@dataclass
class Drawing:
    width: float
    height: float
    boxes: list[tuple[float, float, Box]]
    edges: list[str]


def draw(sketch: Sequence[Box]) -> Drawing:
    """Each box one row below the lowest that it reads, and each input just above its first reader."""
    levels: list[int] = []
    for box in sketch:
        levels.append(1 + max((levels[source] for source in box.sources), default=-1))
    for index, box in enumerate(sketch):
        if not box.sources:
            levels[index] = min((row for row, other in zip(levels, sketch) if index in other.sources), default=1) - 1
    rows = defaultdict(list)
    for index, level in enumerate(levels):
        rows[level].append(index)
    step = BOX_WIDTH + GAP
    width = max(map(len, rows.values()), default=1) * step + 3 * GAP
    places: dict[int, tuple[float, float]] = {
        index: ((width - len(row) * step + GAP) / 2 + column * step, 2 + level * (BOX_HEIGHT + GAP))
        for level, row in rows.items()
        for column, index in enumerate(row)
    }
    edges = []
    for index, box in enumerate(sketch):
        for source in box.sources:
            (x0, y0), (x1, y1) = places[source], places[index]
            if levels[index] - levels[source] > 1 and abs(x0 - x1) < BOX_WIDTH:  # go round the boxes in between
                y0, y1, side = y0 + BOX_HEIGHT / 2, y1 + BOX_HEIGHT / 2, min(x0, x1) - 2 * GAP
                edges.append(f"M{x0} {y0}C{side} {y0} {side} {y1} {x1} {y1}")
            else:
                x0, x1, y0 = x0 + BOX_WIDTH / 2, x1 + BOX_WIDTH / 2, y0 + BOX_HEIGHT
                edges.append(f"M{x0} {y0}C{x0} {y1} {x1} {y0} {x1} {y1}")
    height = (max(levels, default=0) + 1) * (BOX_HEIGHT + GAP) - GAP + 4
    return Drawing(width, height, [(*places[index], box) for index, box in enumerate(sketch)], edges)


def plot(errors: Sequence[LayerError]) -> dict[str, Any]:
    """Errors on a logarithmic scale, against the layers in their order."""
    decades = -math.log10(LEAST_ERROR)

    def height(error: float) -> float:
        return round(TOP - math.log10(min(max(error, LEAST_ERROR), 1)) / decades * PLOT_HEIGHT, 1)

    size, numbered = math.ceil(len(errors) / POINTS), list(enumerate(errors))
    worst = [
        max(numbered[start : start + size], key=lambda pair: pair[1].error) for start in range(0, len(errors), size)
    ]
    step = (PLOT_WIDTH - LEFT - 20) / max(len(errors) - 1, 1)
    # The layer before may be on another branch, so a rise counts from the highest error so far.
    highs = itertools.accumulate((layer.error for layer in errors), max, initial=0.0)
    rises = [(layer.error - high, layer) for high, layer in zip(highs, errors)]
    return {
        "points": [(round(LEFT + 10 + index * step, 1), height(layer.error), layer) for index, layer in worst],
        "ticks": [(height(10**-power), f"{100 * 10**-power:g}%") for power in range(round(decades) + 1)],
        "count": len(errors),
        "rises": sorted(rises, key=lambda pair: -pair[0])[:8],
    }


def runs(devices: Sequence[str]) -> list[tuple[str, int, int]]:
    """Each stretch of layers on one device, with its start and its length."""
    lengths = [(device, len(list(group))) for device, group in itertools.groupby(devices)]
    starts = itertools.accumulate((length for _, length in lengths), initial=0)
    return [(device, start, length) for (device, length), start in zip(lengths, starts)]
