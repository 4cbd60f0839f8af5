"""The steps by which a static model serves many lengths. Each is copied to a board alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rkpatch_run.portable.runner import RunError, Step


@dataclass
class Pad(Step):
    """Fills the inputs up with zeros, and takes the padding out of the outputs.

    An open axis is a list of segments, which lie one after the other, each with room for its largest size.
    A segment is a length's name, and the steps `t = (a * t + b) // c` that turn that length into its size.
    """

    limits: dict[str, list[int]]  # the least and the most of each length
    inputs: dict[str, dict[str, list[Any]]]  # by name and axis
    outputs: dict[str, dict[str, list[Any]]]
    added: dict[str, str]  # the new input that tells the model a length
    stated: dict[str, str]  # the original's input that does
    caches: dict[str, list[Any]]  # an output that is now only what is new: the input that it continues, and the axis
    empty: dict[str, list[Any]]  # an output with no elements: its shape and type

    def run(self, tensors: dict[str, Any], inner: Callable[..., dict[str, Any]]) -> dict[str, Any]:
        lengths, results = self.lengths_of(tensors), inner(self.padded(tensors))
        for name, axes in self.outputs.items():
            for axis, segments in axes.items():
                results[name] = results[name].take(self.slots(segments, lengths)[0], int(axis))
        for name, (past, along) in self.caches.items():
            new = [] if along is None else [results[name]]
            results[name] = np.concatenate([tensors[past].astype(new[0].dtype), *new], along) if new else tensors[past]
        return {**results, **{name: np.zeros(*facts) for name, facts in self.empty.items()}}

    def padded(self, tensors: dict[str, Any]) -> dict[str, Any]:
        lengths, padded = self.lengths_of(tensors), dict(tensors)
        for name, axes in self.inputs.items():
            for axis, segments in axes.items():
                slots, room = self.slots(segments, lengths)
                if len(slots) != tensors[name].shape[int(axis)]:
                    raise RunError(f"Beside the other inputs, {name!r} needs the size {len(slots)} on axis {axis}.")
                shape = list(padded[name].shape)
                shape[int(axis)] = room
                array, padded[name] = padded[name], np.zeros_like(padded[name], shape=shape)
                np.moveaxis(padded[name], int(axis), 0)[slots] = np.moveaxis(array, int(axis), 0)
        return {**padded, **{name: np.array([lengths[key]], np.int64) for key, name in self.added.items()}}

    def lengths_of(self, tensors: dict[str, Any]) -> dict[str, int]:
        lengths: dict[str, int] = {}
        for name, axes in self.inputs.items():
            for axis, segments in axes.items():
                if len(segments) == 1 and not segments[0][1]:
                    lengths.setdefault(segments[0][0], tensors[name].shape[int(axis)])
        for key, name in self.stated.items():
            if lengths.setdefault(key, int(tensors[name].max())) != tensors[name].max():
                raise RunError(f"The input {name!r} must be {lengths[key]}, the length of what it describes.")
        for key, (least, most) in self.limits.items():
            if not least <= lengths[key] <= most:
                advice = ". Pass less, or make it with a larger --max-length" * (lengths[key] > most)
                raise RunError(f"{key!r} is {lengths[key]}, and the model was made for {least} to {most}{advice}.")
        return lengths

    def slots(self, segments: list[Any], lengths: dict[str, int]) -> tuple[np.ndarray, int]:
        """Where the elements of an axis lie in the padded one, and the size of that."""
        found, room = [], 0
        for key, steps in segments:
            sizes = np.array([lengths[key], self.limits[key][1]] if key else [0, 0])
            for a, b, c in steps:
                sizes = (a * sizes + b) // c
            found.append(room + np.arange(sizes[0]))
            room += int(sizes[1])
        return np.concatenate(found), room


@dataclass
class Pieces(Step):
    """Runs a long input in overlapping pieces. No element of an output depends on inputs beyond the overlap."""

    inputs: dict[str, int]  # their open axes
    outputs: dict[str, list[int]]  # the axis, and the output's elements for each `hop`
    size: int
    hop: int
    overlap: int  # on each side
    stated: list[str]  # inputs that hold the length

    def run(self, tensors: dict[str, Any], inner: Callable[..., dict[str, Any]]) -> dict[str, Any]:
        lengths = {tensors[name].shape[axis] for name, axis in self.inputs.items()}
        if len(lengths) > 1 or (total := lengths.pop()) <= self.size:
            return inner(tensors)
        pieces: dict[str, list[np.ndarray]] = {name: [] for name in self.outputs}
        for start in range(0, total - self.size + self.hop, self.hop):
            end = min(start + self.size, total)
            piece = {name: tensors[name].take(range(start, end), axis) for name, axis in self.inputs.items()}
            results = inner({**tensors, **piece, **{k: np.full_like(tensors[k], end - start) for k in self.stated}})
            for name, (axis, per_hop) in self.outputs.items():
                margin = self.overlap * per_hop // self.hop
                kept = slice(margin if start else 0, margin + per_hop if end < total else None)
                pieces[name].append(results[name][(slice(None),) * axis + (kept,)])
        return {**results, **{name: np.concatenate(pieces[name], axis) for name, (axis, _) in self.outputs.items()}}


@dataclass
class Prompt(Step):
    """Feeds a prompt to a decoder a few tokens at a time, and passes its cache on."""

    tokens: int  # at a time
    inputs: dict[str, int]  # the axes that count the new tokens
    totals: dict[str, int]  # the axes that count the earlier ones too
    outputs: dict[str, int]
    caches: dict[str, str]  # the input that each output feeds

    def run(self, tensors: dict[str, Any], inner: Callable[..., dict[str, Any]]) -> dict[str, Any]:
        lengths = {tensors[name].shape[axis] for name, axis in self.inputs.items()}
        if len(lengths) > 1 or (total := lengths.pop()) <= self.tokens:
            return inner(tensors)
        known, runs = dict(tensors), []
        for start in range(0, total, self.tokens):
            end = min(start + self.tokens, total)
            for name, axis in self.inputs.items():
                known[name] = tensors[name].take(range(start, end), axis)
            for name, axis in self.totals.items():
                known[name] = tensors[name].take(range(tensors[name].shape[axis] - total + end), axis)
            results = inner(known)
            known.update({past: results[present] for present, past in self.caches.items()})
            runs.append({name: results[name] for name in self.outputs})
        return {**results, **{k: np.concatenate([run[k] for run in runs], axis) for k, axis in self.outputs.items()}}
