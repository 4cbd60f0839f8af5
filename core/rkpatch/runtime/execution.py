"""Run nodes: in ONNX Runtime, and in ONNX's reference implementation only what that cannot run."""

from __future__ import annotations

import contextlib
import inspect
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import onnx

from rkpatch.errors import UsageError, summarize
from rkpatch.io.writer import is_large
from rkpatch.ir import protos, schemas
from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import Node, Value, upstream
from rkpatch.runtime import integer_products

# ONNX Runtime's builds report to Microsoft unless told not to. Child processes inherit this.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

Arrays = dict[Value, Any]  # NumPy arrays, or lists of them for sequences
Sample = dict[str, np.ndarray]  # by the names of a model's inputs
Edits = Mapping[Value, Callable[[Any], Any]]  # what the readers of a value get in its place

SEGMENT_BYTES = 1 << 26  # of weights and results that one session holds
SEGMENT_NODES = 1000
LOOP_SECONDS = 60
FIRST_COMPLETE = 7  # ONNX Runtime has few kernels before this opset
RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}


class CannotRun(Exception):
    """Neither ONNX Runtime, ONNX's reference nor a rule's reference can run `node`."""

    def __init__(self, node: Node, why: str) -> None:
        super().__init__(f"{node} cannot be run: {why}")
        self.node = node
        # A kernel refused shapes or constants. On floats alone, no other sample would do better.
        is_refused = "Non-zero status code" in why and not re.search(r"(?i)bad_alloc|not.?implemented|support", why)
        is_fed_floats = all(v.is_constant or (v.known_dtype is not None and v.dtype.kind == "f") for v in node.reads)
        self.is_misfit = is_refused and is_fed_floats and not node.bodies and node.schema is not None


def run(graph: Graph, sample: Sample) -> list[Any]:
    """A model's outputs for one sample. Declared shapes are not enforced, so a batch of any size can be tried."""
    results = compute(graph.outputs, {value: sample[value.name] for value in graph.inputs})
    return [results[value] for value in graph.outputs]


def compute(
    wanted: Sequence[Value], known: Mapping[Value, Any], stand_in: Callable[[CannotRun], Arrays] | None = None
) -> Arrays:
    """Compute `wanted` from `known`. `stand_in` may supply the outputs of a node that cannot be run."""
    return dict(stream(wanted, known, stand_in))


def as_function(wanted: Sequence[Value], fed: Sequence[Value], threads: int = 0) -> Callable[[Arrays], list[Any]]:
    """`compute` for many feeds of the same types and shapes. Where one session runs all the nodes, it is reused.

    That session has `threads` threads; 0 is one for each core.
    """
    nodes = upstream(wanted, set(fed))
    sessions: list[tuple[Any, dict[str, Any]]] = []
    outputs = [value for value in dict.fromkeys(wanted) if value.producer and value not in fed]
    read = {value for node in nodes for value in node.reads}
    is_plain = len(list(_segments(nodes, {}))) == 1 and not any(  # a session would go on to other random numbers
        node.bodies or node.function or _trips_onnxruntime(node) or _is_random(node.op, node.inputs) for node in nodes
    )

    def function(feeds: Arrays) -> list[Any]:
        nonlocal is_plain
        known, inputs = dict(feeds), {value: feeds[value] for value in fed if value in read}
        if is_plain:
            try:
                if not sessions:
                    model, named_feeds = _as_model(nodes, inputs, outputs)
                    weights = {name: named_feeds[name] for name in named_feeds.keys() - {v.name for v in inputs}}
                    sessions.append((_session(model, named_feeds, threads), weights))
                session, weights = sessions[0]
                known |= zip(outputs, session.run(None, weights | {v.name: x for v, x in inputs.items()}))
                return [value.values if value.is_constant else known[value] for value in wanted]
            except Exception:  # `compute` finds the node at fault, and another way to run it
                is_plain = False
        results = compute(wanted, feeds)
        return [results[value] for value in wanted]

    return function


def stream(
    wanted: Sequence[Value], known: Mapping[Value, Any], stand_in: Callable[[CannotRun], Arrays] | None = None
) -> Iterator[tuple[Value, Any]]:
    """As `compute`, but hand each result over as it comes, and hold only what later nodes need."""
    return _stream(wanted, known, stand_in, {})


def compute_with(wanted: Sequence[Value], known: Mapping[Value, Any], edits: Edits) -> Arrays:
    """As `compute`, but the readers of some values get them edited. The results hold them as they were computed."""
    return dict(_stream(wanted, known, None, edits))


def _stream(
    wanted: Sequence[Value], known: Mapping[Value, Any], stand_in: Callable[[CannotRun], Arrays] | None, edits: Edits
) -> Iterator[tuple[Value, Any]]:
    def edited(arrays: Arrays) -> Arrays:
        return arrays | {value: edits[value](array) for value, array in arrays.items() if value in edits}

    nodes, asked = upstream(wanted, known), dict.fromkeys(wanted)
    yield from ((value, known[value]) for value in asked if value in known)
    yield from ((value, value.values) for value in asked if value.is_constant and value not in known)
    unread = Counter(value for node in nodes for value in node.reads)
    live = {value: value.values for value in edits if value.is_constant}
    live = edited(live | {value: known[value] for value in unread if value in known})
    pending = list(_segments(nodes, asked, edits))[::-1]
    while pending:
        segment = pending.pop()
        inside = Counter(value for node in segment for value in node.reads)
        outputs = [v for node in segment for v in node.writes if v in asked or unread[v] > inside[v]]
        try:
            results = _run_segment(segment, {value: live[value] for value in inside if value in live}, outputs)
        except CannotRun as failure:
            if len(segment) > 1:
                pending += [segment[len(segment) // 2 :], segment[: len(segment) // 2]]
                continue
            if stand_in is None:
                raise
            results = stand_in(failure)
        unread.subtract(inside)
        yield from ((value, array) for value, array in results.items() if value in asked and value not in known)
        live = {value: array for value, array in (edited(results) | live).items() if unread[value]}


def _segments(nodes: Sequence[Node], asked: Container[Value], ends: Container[Value] = ()) -> Iterator[list[Node]]:
    """Runs of nodes that share an opset and fit in a modest amount of memory. Each of `ends` ends its run."""
    segment: list[Node] = []
    first, last, load = 1, schemas.NEWEST, 0
    for node in nodes:
        held = [*filter(is_large, node.reads), *(value for value in node.writes if value in asked)]
        size, opsets = (
            sum(value.nbytes for value in held if value.is_static and value.known_dtype is not None),
            node.opsets,
        )
        fits = opsets[0] <= last and opsets[-1] >= first and load + size <= SEGMENT_BYTES
        if segment and (not fits or len(segment) == SEGMENT_NODES or any(v in ends for v in segment[-1].outputs)):
            yield segment
            segment, first, last, load = [], 1, schemas.NEWEST, 0
        segment.append(node)
        first, last, load = max(first, opsets[0]), min(last, opsets[-1]), load + size
    if segment:
        yield segment


def _run_segment(nodes: list[Node], feeds: Arrays, outputs: list[Value]) -> Arrays:
    first = nodes[0]
    if len(nodes) == 1 and (reference := first.library.references.get((first.domain, first.op))):
        return _run_custom(first, reference, feeds)
    try:
        model, named_feeds = _as_model(nodes, feeds, outputs)
    except Exception as error:
        raise CannotRun(first, summarize(error)) from error
    try:
        if any(map(_trips_onnxruntime, nodes)):
            raise NotImplementedError("ONNX Runtime computes this form wrongly")
        return dict(zip(outputs, _onnxruntime(model, named_feeds)))
    except UsageError:
        raise
    except Exception as error:
        failure = CannotRun(first, "nothing implements it" if "not a registered" in str(error) else summarize(error))
    if len(nodes) > 1 or _trips_reference(first):
        raise failure
    with contextlib.suppress(Exception):
        return dict(zip(outputs, _reference(model, named_feeds)))
    with contextlib.suppress(Exception):
        if first.opsets[-1] < FIRST_COMPLETE:
            return dict(zip(outputs, _onnxruntime(_without_legacy_attributes(model), named_feeds)))
    raise failure


def _without_legacy_attributes(model: onnx.ModelProto) -> onnx.ModelProto:
    """Nothing runs the first version of a Dropout, say. In opset 7 it means the same, or its attributes are refused."""
    for node in model.graph.node:
        for attribute in [item for item in node.attribute if item.name in ("consumed_inputs", "is_test")]:
            node.attribute.remove(attribute)
    next(item for item in model.opset_import if item.domain in schemas.DOMAINS).version = FIRST_COMPLETE
    return model


def _run_custom(node: Node, reference: Callable[..., Any], feeds: Arrays) -> Arrays:
    arrays = [value.values if value.is_constant else feeds.get(value) for value in node.inputs]
    try:
        with contextlib.suppress(ValueError):  # some of NumPy's own functions have no signature
            inspect.signature(reference).bind(*arrays, **node.attrs)
    except TypeError as error:
        takes = f"{len(arrays)} inputs, and by name {', '.join(node.attrs) or 'nothing'}"
        raise UsageError(f"The reference for {node.kind} must take {takes}: {error}. Fix its parameters.") from error
    try:
        results = reference(*arrays, **node.attrs)
        results = [np.asarray(x) for x in (results if isinstance(results, (tuple, list)) else [results])]
    except Exception as error:
        raise CannotRun(node, f"its reference raised {summarize(error)}") from error
    if any(node.outputs[len(results) :]):
        raise UsageError(f"The reference for {node.kind} gives {len(results)} results, not {len(node.outputs)}.")
    # NumPy widens float32 beside a list of Python floats.
    floats = (value.dtype for value in node.reads if value.known_dtype is not None and value.dtype.kind == "f")
    usual = next(floats, np.dtype(np.float32))
    return {
        value: array.astype(usual if value.known_dtype is None else value.dtype) if array.dtype == np.float64 else array
        for value, array in zip(node.outputs, results)
    }


def _is_random(op: str, inputs: Sized) -> bool:
    return op in RANDOM or (op == "Dropout" and len(inputs) == 3)  # the third may say that it trains


def _trips_onnxruntime(node: Node) -> bool:
    """It leaves dilations out of a pool's automatic padding and of some Col2Im, and its FFT is rough."""
    if node.kind in ("DFT", "STFT"):
        return node.inputs[0].known_shape is not None and node.inputs[0].rank > 2
    is_dilated = max(node.attrs.get("dilations", [1]), default=1) > 1
    return is_dilated and (node.op == "Col2Im" or ("Pool" in node.op and node.arg("auto_pad", "").startswith("SAME")))


def _trips_reference(node: Node) -> bool:
    """It ignores a recurrent layer's lengths and options."""
    has_options = node.attrs.keys() & {"clip", "activations", "input_forget"} or node.input("sequence_lens")
    return node.kind in ("RNN", "GRU", "LSTM") and bool(has_options)


def _as_model(nodes: list[Node], feeds: Arrays, outputs: list[Value]) -> tuple[onnx.ModelProto, dict[str, Any]]:
    model = onnx.ModelProto(ir_version=10)
    body = model.graph
    body.name = "segment"
    body.node.extend(map(protos.from_node, nodes))
    for proto in protos.all_nodes(body.node):
        if _is_random(proto.op_type, proto.input) and all(item.name != "seed" for item in proto.attribute):
            proto.attribute.append(onnx.helper.make_attribute("seed", 1 if proto.op_type == "Dropout" else 1.0))
    feeds = dict(feeds)
    for value in dict.fromkeys(value for node in nodes for value in node.reads if value.is_constant):
        if is_large(value):
            feeds.setdefault(value, value.values)  # as an input, a weight is not copied
        elif value not in feeds:
            body.initializer.append(protos.from_constant(value))
    for value, array in feeds.items():
        kind = protos.type_of(value)
        if isinstance(array, np.ndarray) and kind.WhichOneof("value") != "optional_type":
            kind = onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        body.input.add(name=value.name, type=kind)
    body.output.extend(onnx.ValueInfoProto(name=value.name) for value in outputs)
    oldest_complete = min(FIRST_COMPLETE, *(node.opsets[-1] for node in nodes))
    protos.add_imports(model, max(oldest_complete, *(node.opsets[0] for node in nodes)), nodes[0].library)
    integer_products.make_exact(model, [v.name for node in nodes for v in node.reads if v.known_dtype == np.int8])
    return model, {value.name: array for value, array in feeds.items()}


def _session(model: onnx.ModelProto, feeds: dict[str, Any], threads: int = 0) -> Any:
    import onnxruntime  # here, so that commands that run no model start quickly

    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.intra_op_num_threads = threads
    if sum(getattr(array, "nbytes", 0) for array in feeds.values()) < 1 << 16 and len(model.graph.node) < 16:
        options.intra_op_num_threads = 1  # starting threads would cost more than the work
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _onnxruntime(model: onnx.ModelProto, feeds: dict[str, Any]) -> list[Any]:
    import onnxruntime

    session = _session(model, feeds)
    loops = [node.name for node in protos.all_nodes(model.graph.node) if node.op_type == "Loop"]
    if not loops:
        return session.run(None, feeds)
    running = onnxruntime.RunOptions()
    watchdog = threading.Timer(LOOP_SECONDS, setattr, (running, "terminate", True))
    watchdog.start()
    try:
        return session.run(None, feeds, running)
    finally:
        watchdog.cancel()
        if running.terminate:
            raise UsageError(f"The loop {loops[0]} did not end in {LOOP_SECONDS} s. Give real samples with --dataset.")


def _reference(model: onnx.ModelProto, feeds: dict[str, Any]) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(model).run(None, feeds)
    return [np.asarray(result) if isinstance(result, np.generic) else result for result in results]
