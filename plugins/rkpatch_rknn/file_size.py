"""What makes rknn-toolkit2's files far larger than their weights."""

from __future__ import annotations

import math
from collections.abc import Iterator

import rkpatch
from rkpatch import Builder, Finding, Job, Node, Severity, Stage, Value, graph_pass
from rkpatch_rknn.backend import Rknn2

NOTABLE = 2_000_000  # bytes
BYTES_PER_ROW = 7000  # of register commands, for each row of the batch of a layer that is repeated for each
CHANNEL_GROUP, LANES = 8, 32
WORTH_REWRITING = 4  # times as many products as frame by frame


def folded_time(node: Node) -> Iterator[Finding]:
    """The compiler folds the first of three spatial axes into the channels, with a block of weights for each pair."""
    if node.kind in ("Conv", "ConvTranspose", "AveragePool") and (x := node.inputs[0]).rank == 5:
        taps = math.prod((node.arg("kernel_shape") or node.inputs[1].shape[2:])[1:])
        size = 2 * math.prod(x.shape[1:3]) * math.prod(node.output.shape[1:3]) * taps
        if not (_is_plain_convolution(node) and size <= NOTABLE / 2 and size <= WORTH_REWRITING * _by_frames(node)):
            yield _bloat(f"{node.op} over three dimensions has time folded into its channels", size)


def _is_plain_convolution(node: Node) -> bool:
    """The compiler folds these rightly."""
    is_dense = node.op != "AveragePool" and node.arg("group") == 1 and max(node.arg("dilations", [1])) == 1
    return is_dense and node.arg("auto_pad") == "NOTSET" and max(node.arg("strides", [1])) <= 2


def _by_frames(node: Node) -> int:
    """The bytes of weights that the layer would apply frame by frame, where few channels leave lanes idle."""
    (time, *space), (channels, length) = node.inputs[1].shape[2:], node.output.shape[1:3]
    return 2 * length * max(node.inputs[0].shape[1] * time, LANES) * max(channels, LANES // 2) * math.prod(space)


def long_kernel(node: Node) -> Iterator[Finding]:
    """A kernel above 31 is cut into pieces, and each is filled up to a whole group of channels."""
    if node.kind == "Conv" and node.arg("group") == 1 and node.inputs[0].rank <= 4:
        w = node.inputs[1]
        if (channels := w.shape[1]) < CHANNEL_GROUP and (length := max(w.shape[2:])) > 31:
            size = 2 * w.size // channels * (CHANNEL_GROUP - channels) + 15_000 * math.ceil(length / 16)
            yield _bloat("Conv with a long kernel over few channels is cut into many layers", size)


def tall_input(node: Node) -> Iterator[Finding]:
    """A 4-D input whose channels fill no whole group gets a layer that repacks it, for each row of its batch."""
    if not _is_on_cpu(node):
        for x in filter(_is_tall_input, dict.fromkeys(node.reads)):
            yield _bloat(f"the input {x.name} is repacked row by row", x.shape[0] * BYTES_PER_ROW)


@graph_pass(Stage.FINISH)
def repack_tall_inputs(job: Job) -> bool:
    """Put a CPU layer first on an input that the NPU would repack by rows: an edge Pad, which a Slice undoes."""
    if job.target.toolchain != Rknn2.name or not job.target.runs_on_cpu("Pad"):
        return False
    inputs = [x for x in job.graph.inputs if _is_tall_input(x) and not all(map(_is_on_cpu, x.readers))]
    for x in inputs:
        readers = x.readers
        op = Builder(job.graph, readers[0])
        repacked = op.Slice(op.Pad(x, [0, 0, 0, 0, 1, 0, 0, 0], mode="edge"), [0], [x.shape[0]], [0])
        rkpatch.redirect(x, repacked, readers)
        job.report.notes.append(
            f"the input {x.name} is repacked on the CPU, which saves {_megabytes(x.shape[0] * BYTES_PER_ROW)}"
        )
    return bool(inputs)


def _is_tall_input(x: Value) -> bool:
    is_input = not x.producer and not x.is_constant and x.rank == 4
    return is_input and x.shape[1] % CHANNEL_GROUP > 0 and x.shape[0] * BYTES_PER_ROW > NOTABLE


def _is_on_cpu(node: Node) -> bool:
    return node.op == "Pad" and node.arg("mode") == "edge" and any(node.arg("pads")[::4])


def _bloat(cause: str, size: int) -> Finding:
    return Finding(Severity.BLOAT, f"{cause}, which adds about {_megabytes(size)}", bytes=size)


def _megabytes(size: int) -> str:
    return f"{size / 1e6:.3g} MB"
