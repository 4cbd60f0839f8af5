"""Whisper's encoder always gives the same number of frames, although Optimum leaves that size open in the decoder."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path

from rkpatch import Graph

ENCODER = "encoder_sequence_length"
POSITIONS, FRAMES = 448, 1500  # of the decoder and of the encoder, in every size of the model


def encoder_frames(graph: Graph, model: Path) -> int | None:
    """None for another model."""
    if not any(ENCODER in (value.known_shape or ()) for value in graph.inputs):
        return None
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return int(json.loads(model.with_name("config.json").read_bytes())["max_source_positions"])
    tables = (value for value in graph.values() if value.is_constant and "decoder.embed_positions" in value.name)
    return FRAMES if any(table.shape[0] == POSITIONS for table in tables) else None
