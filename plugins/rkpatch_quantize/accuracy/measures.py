"""How much of an output's use is lost.

Counting wrong answers is too unsteady on twenty samples. So each measure gives the loss that is to be expected from
the errors that it sees, and that grows smoothly with them.
"""

from __future__ import annotations

import abc
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

RIVALS = 4  # classes behind the top one whose distance from it is watched
TINY = 1e-30


class Measure(abc.ABC):
    """Judges one output by its task. Offer one through the hook `rkpatch_measure`."""

    name: ClassVar[str]  # what the loss is a share of, as in "top classes changed"
    allowed: float  # the largest loss with which a build passes
    aim: ClassVar[float] = 0.5  # the share of that to plan for, since other samples may lose more
    needs_extremes: ClassVar[bool] = False  # whether rare, strong signals are what counts, so that none may be clipped

    @abc.abstractmethod
    def compare(self, got: np.ndarray, wanted: np.ndarray) -> tuple[float, float]:
        """For one sample: what is lost, and what there was to lose. The loss is the ratio of their sums."""

    def figures(self, got: np.ndarray, wanted: np.ndarray) -> dict[str, float]:
        """More to report on one sample. The report has the mean of each."""
        return {}


@dataclass
class TopClass(Measure):
    """For logits. The top class changes where the error in its lead is larger than the lead.

    Leads are spread about exponentially, so that happens in a share of mean error / mean lead / 2 of the rows.
    """

    name = "top classes changed"
    axis: int
    mean_lead: float
    allowed: float = 0.05

    def compare(self, got: np.ndarray, wanted: np.ndarray) -> tuple[float, float]:
        got, wanted = rows_of(got, self.axis), rows_of(wanted, self.axis)
        best = leaders(wanted, RIVALS + 1)
        errors = np.take_along_axis(got - wanted, best, 1)
        changes = np.abs(errors[:, 1:] - errors[:, :1]).mean(1) / max(self.mean_lead, TINY) / 2
        is_upset = got.max(1) > np.take_along_axis(got, best, 1).max(1)  # by a class from far behind
        return float(np.where(is_upset, np.maximum(changes, 1), changes).sum()), len(wanted)

    def figures(self, got: np.ndarray, wanted: np.ndarray) -> dict[str, float]:
        return _class_figures(*(_softmax(rows_of(logits, self.axis)) for logits in (got, wanted)))


@dataclass
class TopProbability(Measure):
    """For probabilities. The top one moves, on average, by as much as the share of rows whose top class changes."""

    name = "top classes changed"
    axis: int
    allowed: float = 0.05

    def compare(self, got: np.ndarray, wanted: np.ndarray) -> tuple[float, float]:
        changes = _chances_of_change(rows_of(got, self.axis), rows_of(wanted, self.axis))
        return float(changes.sum()), len(changes)

    def figures(self, got: np.ndarray, wanted: np.ndarray) -> dict[str, float]:
        return _class_figures(rows_of(got, self.axis), rows_of(wanted, self.axis))


@dataclass
class Transcript(Measure):
    """For CTC's probabilities, [lines, frames, classes]. A frame counts if its second class would change the text."""

    name = "lines read differently"
    aim = 0.2
    blank: int
    allowed: float = 0.05

    def compare(self, got: np.ndarray, wanted: np.ndarray) -> tuple[float, float]:
        lost = 0.0
        for found, frames in zip(got, wanted):
            (first, second), changes = leaders(frames, 2).T, _chances_of_change(found, frames)
            text, swapped = self._text(first), np.where(np.eye(len(frames)), second, first)
            lost += changes @ [self._text(classes) != text for classes in swapped]
        return lost, len(wanted)

    def figures(self, got: np.ndarray, wanted: np.ndarray) -> dict[str, float]:
        same = [self._text(found.argmax(1)) == self._text(frames.argmax(1)) for found, frames in zip(got, wanted)]
        return {"same lines": float(np.mean(same))}

    def _text(self, classes: np.ndarray) -> list[int]:
        return classes[(np.diff(classes, prepend=-1) != 0) & (classes != self.blank)].tolist()


@dataclass
class Overlap(Measure):
    """For scores that are cut at a threshold. One near it counts in part on either side."""

    name = "of the mask changed"
    allowed: float = 0.1
    threshold: ClassVar[float] = 0.5
    needs_extremes = True

    def compare(self, got: np.ndarray, wanted: np.ndarray) -> tuple[float, float]:
        got, wanted = self._presence(got), self._presence(wanted)
        return float(np.abs(got - wanted).sum()), float(wanted.sum()) + 0.5  # an empty sample can be spoilt too

    def figures(self, got: np.ndarray, wanted: np.ndarray) -> dict[str, float]:
        got, wanted = got > self.threshold, wanted > self.threshold
        return {"overlap": float((got & wanted).sum() / either) if (either := (got | wanted).sum()) else 1.0}

    def _presence(self, scores: np.ndarray) -> np.ndarray:
        return np.clip((scores / self.threshold - 0.2) / 1.6, 0, 1)


@dataclass(kw_only=True)
class Detections(Overlap):
    """For a detector's anchors: those that appear or vanish, and how far the other channels of the kept ones move."""

    name = "detections changed"
    threshold = 0.25
    axis: int
    is_score: np.ndarray  # for each channel along it
    are_ranked: bool  # rounding reorders such rows, so their boxes cannot be paired

    def compare(self, got: np.ndarray, wanted: np.ndarray) -> tuple[float, float]:
        got, wanted = rows_of(got, self.axis), rows_of(wanted, self.axis)
        scores = wanted[:, self.is_score]
        lost, total = super().compare(got[:, self.is_score], scores)
        if not self.are_ranked:
            moved, size = (np.linalg.norm(rows[:, ~self.is_score], axis=1) for rows in (got - wanted, wanted))
            lost += float(self._presence(scores).max(1) @ (moved / np.maximum(size, TINY)))
        return lost, total

    def figures(self, got: np.ndarray, wanted: np.ndarray) -> dict[str, float]:
        got, wanted = (rows_of(x, self.axis)[:, self.is_score].max(1) > self.threshold for x in (got, wanted))
        return {"detections": float(wanted.sum()), "detections kept": float((got & wanted).sum())}


@dataclass
class Direction(Measure):
    """For embeddings: the distance between unit vectors. A cosine of 0.99 is a distance of 0.14."""

    name = "distance from the original's direction"
    aim = 0.8
    allowed: float = 0.14
    is_one_vector: bool = False

    def compare(self, got: np.ndarray, wanted: np.ndarray) -> tuple[float, float]:
        rows = (x.reshape(len(x) if x.ndim > 1 and not self.is_one_vector else 1, -1) for x in (got, wanted))
        got, wanted = (x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), TINY) for x in rows)
        return float(np.linalg.norm(got - wanted, axis=1).sum()), len(wanted)


@dataclass
class Labels(Measure):
    """For integers."""

    name = "values changed"
    allowed: float = 0.05

    def compare(self, got: np.ndarray, wanted: np.ndarray) -> tuple[float, float]:
        return float((got != wanted).sum()), wanted.size


@dataclass
class Deviation(Measure):
    """For any other output: the error beside how much the values vary, which a large offset cannot hide."""

    name = "error"
    aim = 0.7
    allowed: float = 0.1
    are_ranked: bool = False

    def compare(self, got: np.ndarray, wanted: np.ndarray) -> tuple[float, float]:
        if self.are_ranked and wanted.ndim > 1:
            got, wanted = np.sort(got, -2), np.sort(wanted, -2)
        size = float(np.linalg.norm(wanted))
        variation = float(np.linalg.norm(wanted - wanted.mean())) if wanted.size >= 16 else size
        return float(np.linalg.norm(got - wanted)), max(variation, size / 10, 1e-4 * wanted.size**0.5)


def rows_of(array: np.ndarray, axis: int) -> np.ndarray:
    return np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis])


def leaders(rows: np.ndarray, most: int) -> np.ndarray:
    """The columns of each row's largest elements, largest first."""
    most = min(most, rows.shape[1])
    columns = np.argpartition(rows, -most, 1)[:, -most:]
    return np.take_along_axis(columns, np.argsort(-np.take_along_axis(rows, columns, 1), 1), 1)


def _chances_of_change(got: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For rows of probabilities: half the error in the top class's lead."""
    best = leaders(wanted, 2)
    errors, top = np.take_along_axis(got - wanted, best, 1), np.take_along_axis(wanted, best, 1)
    return np.abs(errors[:, 0] - errors[:, 1]) / 2 / np.maximum(top.sum(1), TINY)


def _softmax(rows: np.ndarray) -> np.ndarray:
    powers = np.exp(rows - rows.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def _class_figures(got: np.ndarray, wanted: np.ndarray) -> dict[str, float]:
    got_logs, wanted_logs = (np.log(np.maximum(chances, 1e-9)) for chances in (got, wanted))
    return {
        "same top class": float((got.argmax(1) == wanted.argmax(1)).mean()),
        "divergence": max(float((wanted * (wanted_logs - got_logs)).sum(1).mean()), 0),
    }
