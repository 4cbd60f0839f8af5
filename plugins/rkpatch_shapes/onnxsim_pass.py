"""Run onnxsim safely: in its own process, with only its harmless passes, and keep the result only if it is better."""

from __future__ import annotations

import atexit
import os
import pickle
import subprocess
import sys
import threading
import time
from pathlib import Path

import onnx

import rkpatch
from rkpatch import Constant, Graph, Job, Stage, graph_pass
from rkpatch_shapes.constant_folding import fold_graph
from rkpatch_shapes.onnxsim_chunks import simplify_in_chunks

SHOWN_BYTES = 1 << 25  # of weights that onnxsim sees; it takes the largest ones beyond that for inputs
GROWTH = 1 << 16  # bytes of new constants that it may add
SECONDS = 300
IDLE_SECONDS = 8  # after which the worker gives its memory back


class SimplifierFailed(Exception):
    pass


@graph_pass(Stage.INTERFACE)
def start_onnxsim(job: rkpatch.Draft) -> bool:
    """Start onnxsim early: its import takes seconds, which can pass during other work."""
    if len(job.graph.nodes) > 1 and onnxsim.name not in job.options.skip:
        _worker()
    return False


@graph_pass(Stage.SIMPLIFY)
def onnxsim(job: Job) -> bool:
    """Drop what does nothing, merge what repeats, and fold normalisations into convolutions."""
    graph = job.graph
    spans = {node.opsets for node in graph.nodes}
    opsets = [opset for opset in range(1, 100) if all(opset in span for span in spans)]
    if len(graph.nodes) < 2 or not opsets or any(value.known_dtype is None for value in graph.outputs):
        return False
    job.progress("Simplifying")
    try:
        simpler = _simplified(graph, graph.opset if graph.opset in opsets else opsets[0])
    except SimplifierFailed as failure:
        if (warning := f"onnxsim was left out: {failure}") not in job.report.warnings:
            job.report.warnings.append(warning)
        return False
    if simpler is None or len(simpler.nodes) >= len(graph.nodes) or _weight(simpler) > _weight(graph) + GROWTH:
        return False
    if job.judge.cost(simpler.nodes) > job.judge.cost(graph.nodes):
        return False
    job.graph = simpler
    return True


def _simplified(graph: Graph, opset: int) -> Graph | None:
    hidden, total = {}, 0
    for weight in sorted((v for v in graph.values() if isinstance(v, Constant)), key=lambda v: v.nbytes):
        if (total := total + weight.nbytes) > SHOWN_BYTES:
            hidden[weight.name] = weight
    model = rkpatch.to_model(graph, leave_out=lambda value: value.name in hidden, opset=opset)
    weights = model.graph.initializer
    for index in reversed([index for index, tensor in enumerate(weights) if tensor.name in hidden]):
        tensor = weights.pop(index)
        model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    model.ir_version = min(model.ir_version, 10)

    result = simplify_in_chunks(model, graph, _worker().simplify)
    if len(result.graph.node) >= len(graph.nodes):
        return None
    result.graph.initializer.extend(onnx.TensorProto(name=name) for name in hidden)
    simpler = rkpatch.to_graph(result, {name: weight.data for name, weight in hidden.items()})
    _restore(simpler, graph)
    fold_graph(simpler, {(node.domain, node.op) for node in graph.nodes})
    return simpler


def _restore(simpler: Graph, graph: Graph) -> None:
    """Put back what does not survive the trip: notes and origins."""
    interface = [[value.name for value in side] for side in (simpler.inputs, simpler.outputs)]
    if interface != [[value.name for value in side] for side in (graph.inputs, graph.outputs)]:
        raise SimplifierFailed("it changed the model's inputs or outputs")
    simpler.shell, simpler.library, simpler.opset = graph.shell, graph.library, graph.opset
    values, nodes = {value.name: value for value in graph.values()}, {node.name: node for node in graph.nodes}
    for value in simpler.values():
        if (old := values.get(value.name)) and not value.is_constant:
            value.info = old.info
    for node in simpler.nodes:
        node.library = graph.library
        if earlier := nodes.get(node.name) or getattr(values.get(node.output.name), "producer", None):
            node.origin = earlier.origin
            node.source = earlier.source if earlier.kind == node.kind else node.source


def _weight(graph: Graph) -> int:
    return sum(value.nbytes for value in graph.values() if value.is_constant)


class Worker:
    """onnxsim can kill its process, and takes seconds to import, so one child serves all calls."""

    def __init__(self) -> None:
        script = Path(__file__).with_name("onnxsim_worker.py")
        self._process = subprocess.Popen(
            [sys.executable, "-P", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self._lock, self._parent = threading.Lock(), os.getpid()
        self._last_used = time.monotonic()
        atexit.register(self.close)

    @property
    def is_usable(self) -> bool:
        return self._parent == os.getpid() and self._process.poll() is None

    def claim(self) -> bool:
        """Keep it from closing for idleness, if it is still there."""
        with self._lock:
            self._last_used = time.monotonic()
            return self.is_usable

    def simplify(self, model: onnx.ModelProto) -> onnx.ModelProto:
        assert self._process.stdin and self._process.stdout
        timer = threading.Timer(SECONDS, self._process.kill)
        with self._lock:
            timer.start()
            try:
                pickle.dump(model.SerializeToString(), self._process.stdin)
                self._process.stdin.flush()
                answer = pickle.load(self._process.stdout)
            except (EOFError, OSError, pickle.UnpicklingError):
                raise SimplifierFailed(f"its process ended with status {self._process.wait()}") from None
            except BaseException:  # an interrupted exchange would leave its answer for the next call
                self.close()
                raise
            finally:
                timer.cancel()
                self._last_used = time.monotonic()
        idle = threading.Timer(IDLE_SECONDS + 0.1, self._close_if_idle)
        idle.daemon = True
        idle.start()
        if isinstance(answer, str):
            raise SimplifierFailed(answer)
        return onnx.ModelProto.FromString(answer)

    def _close_if_idle(self) -> None:
        with self._lock:
            if time.monotonic() - self._last_used > IDLE_SECONDS:
                self.close()

    def close(self) -> None:
        if self.is_usable:
            self._process.kill()
            self._process.wait()


_workers: list[Worker] = []


def _worker() -> Worker:
    if not _workers or not _workers[0].claim():
        _workers[:] = [Worker()]
    return _workers[0]
