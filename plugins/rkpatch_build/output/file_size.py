"""Say where the bytes of a compiled file went."""

from __future__ import annotations

from collections import Counter

from rkpatch import Graph
from rkpatch_build.output.report import Built

SPARE_BYTES = 3_000_000


def file_size_notes(built: Built, graph: Graph) -> list[str]:
    """For a file that is far larger than the model's weights."""
    elements = sum(value.size for value in graph.values() if value.is_constant)
    expected = elements * (2 if "16" in built.precision or built.raised else 1)
    if built.bytes < 2 * expected + SPARE_BYTES:
        return []
    weights = Counter[str]()
    for layer in built.layers:
        weights[layer.name] += layer.weight_bytes
    parts = [f"{size / 1e6:.1f} MB are the weights of {name}" for name, size in weights.most_common(3) if size > 1e5]
    commands = max(built.bytes - weights.total(), 0)
    parts.append(f"{commands / 1e6:.1f} MB are commands for the NPU, which grow with the layers and their batches")
    return [f"the file is {built.bytes / 1e6:.1f} MB for {expected / 1e6:.1f} MB of weights: {'; '.join(parts)}"]
