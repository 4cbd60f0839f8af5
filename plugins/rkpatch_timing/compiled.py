"""The work of a layer in the compiler's table."""

from __future__ import annotations

import math

from rkpatch_build import Layer
from rkpatch_timing.fusion import BY_TABLE
from rkpatch_timing.rates import Work


def work_of_layer(layer: Layer) -> Work:
    written, inputs = math.prod(layer.output_shape), layer.input_shapes
    is_gather = layer.op.startswith("Gather")  # the table lists all of its input, of which it reads a few rows
    if layer.device == "cpu" and layer.op != "Reshape":
        return Work(layer=1, cpu_element=written if is_gather else max([written, *map(math.prod, inputs[:1])]))
    read = min(layer.read_bytes, written * (2 if "16" in layer.dtype else 1)) if is_gather else layer.read_bytes
    is_attention = "Attention" in layer.op and len(inputs) > 1  # heads, depth, and then the queries or the keys
    return Work(
        cycle=layer.cycles,
        byte=0 if layer.op.startswith("Conv") else read,
        lookup=written * any(name in layer.op for name in (*BY_TABLE, "Softmax")),
        score=inputs[0][0] * math.prod(inputs[0][2:]) * math.prod(inputs[1][2:]) if is_attention else 0,
        layer=1,
    )
