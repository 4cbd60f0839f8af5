"""Test a rule in one call, on a graph written as ONNX text."""

from __future__ import annotations

import dataclasses
import functools
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import rkpatch
from rkpatch.ir import protos
from rkpatch.ir.graph import Graph
from rkpatch.ir.patterns import ANY
from rkpatch.job.report import Unfit
from rkpatch.opsets import inference
from rkpatch.pipeline.registry import Registry
from rkpatch.rewrite.engine import Engine
from rkpatch.rewrite.rules import Rule
from rkpatch.runtime.compare import deviation, worst
from rkpatch.runtime.execution import Sample
from rkpatch.runtime.samples import noise
from rkpatch.target.legality import Legality
from rkpatch.target.target import Target

__all__ = ["check_declines", "check_rule", "make_model"]

MOST_ERROR = 0.5  # a result of zeros is off by nearly 1


def make_model(text: str, opset: int = 19, /, **weights: Any) -> onnx.ModelProto:
    """Parse `(float[2] x) => (float[2] y) { y = Relu(x) }`, or a whole model in ONNX's text format.

    Each keyword adds a weight: a tuple stands for seeded random values of that shape, anything else for itself.
    """
    model = onnx.parser.parse_model(text if text.lstrip().startswith("<") else f"<ir_version: 10> main {text}")
    if not model.opset_import:
        domains = {node.domain for node in protos.all_nodes(model.graph.node)} | {""}
        model.opset_import.extend(onnx.helper.make_opsetid(name, 1 if name else opset) for name in sorted(domains))
    rng = np.random.default_rng(0)
    for name, value in weights.items():
        array = rng.standard_normal(value) / np.sqrt(np.prod(value[1:])) if isinstance(value, tuple) else value
        is_typed = isinstance(value, (np.ndarray, np.generic)) and value.dtype != np.float64
        array = np.asarray(array, None if is_typed or np.asarray(array).dtype.kind != "f" else np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def check_rule(
    rule: Rule,
    model: str | onnx.ModelProto,
    *,
    opset: int | None = None,
    inputs: Mapping[str, Any] | None = None,
    expected: Callable[..., Any] | None = None,
    compile_for: str | None = None,
) -> onnx.ModelProto:
    """Assert that `rule` fires on the model, and that the result is valid and computes the same. Returns the result.

    The right answer is what `expected` makes of the inputs, by name, or else what ONNX Runtime (failing that,
    ONNX's reference) makes of the model. Inputs that are not given are noise. `opset` is that of the result.

    With a chip as `compile_for`, the result is also built in float16 with that chip's installed compiler, and must
    be within 5% in its simulator. On a chip with no float16, it must build in int8.
    """
    model = make_model(model) if isinstance(model, str) else model
    graph, engine, sample = _force(rule, model, opset, inputs)
    reasons = "; ".join(reason or "it declined" for (_, name), reason in engine.declines.items() if name == rule.name)
    why_not = reasons or f"nothing matches {' or '.join(rule.matches)}"
    assert _was_used(rule, engine), f"{rule.name} did not fire: {why_not}"
    assert not engine.dropped, f"a rule was dropped: {list(engine.dropped.values())}"
    error = worst([rewrite.error for rewrite in engine.rewrites])
    assert (error or 0) <= MOST_ERROR, f"{rule.name} is off by {error:.2g}, which no tolerance allows"
    unconverted = [node for node in graph.nodes if graph.opset not in node.opsets]
    assert not unconverted, f"opset {graph.opset} lacks what it made: {unconverted}; {engine.declines}"

    result = protos.to_model(graph)
    onnx.checker.check_model(result, full_check=True)
    if compile_for:
        _check_compiled(result, compile_for, sample)
    if expected is None and rule.references:  # the engine has compared with the reference
        errors = [rewrite.error for rewrite in engine.rewrites]
        assert None not in errors, f"nothing could be compared: {engine.rewrites}"
        return result
    custom = [
        node.op_type for node in model.graph.node if node.domain and node.domain in (p.domain for p in rule.patterns)
    ]
    is_known = expected or not custom or model.functions or any(p.domain == "com.microsoft" for p in rule.patterns)
    assert is_known, f"nothing computes {custom[0]}: give the rule a reference, or pass expected="
    wanted = _evaluate(model, sample) if expected is None else expected(**sample)
    tolerance = max(rule.tolerance, 1e-4, *(other.tolerance for other in engine.rules if _was_used(other, engine)))
    pairs = zip(
        graph.outputs, _evaluate(result, sample), wanted if isinstance(wanted, (list, tuple)) else [wanted], strict=True
    )
    for output, mine, theirs in pairs:
        theirs = np.asarray(theirs, mine.dtype) if isinstance(mine, np.ndarray) else theirs
        error = deviation(mine, theirs, min(tolerance, 1e-3))
        assert error is not None, f"the original gives only NaN for {output.name}; pass other inputs"
        assert error <= tolerance, f"{output.name} is off by {error:.2g} of its channel's largest value"
    return result


def check_declines(rule: Rule, model: str | onnx.ModelProto, because: str = "", *, opset: int | None = None) -> None:
    """Assert that `rule` leaves the model alone, for a reason that holds the words `because`."""
    model = make_model(model) if isinstance(model, str) else model
    _, engine, _ = _force(rule, model, opset, None)
    assert not _was_used(rule, engine), f"{rule.name} fired"
    assert not engine.dropped, f"it did not decline, but was dropped: {list(engine.dropped.values())}"
    named, present = {op for p in rule.patterns for op in p.ops}, {ANY, *(node.op_type for node in model.graph.node)}
    assert named & present, f"the model has no operator of {' or '.join(rule.matches)}"
    reasons = "; ".join(reason for (_, name), reason in engine.declines.items() if name == rule.name)
    assert because in reasons, f"its reason is: {reasons or 'none'}"


def _force(
    rule: Rule, model: onnx.ModelProto, opset: int | None, inputs: Mapping[str, Any] | None
) -> tuple[Graph, Engine, Sample]:
    graph = protos.to_graph(model)
    graph.library.references |= rule.references
    for node in graph.nodes:
        inference.infer(node)
    given = inputs or {}
    sample = {v.name: np.asarray(given[v.name], v.dtype) if v.name in given else noise(v) for v in graph.inputs}
    graph.opset = opset or graph.opset
    others = [other for other in _installed_rules() if other.name != rule.name]
    legality = Legality(Target("onnx", unlisted="npu", custom="npu"), graph.opset)
    engine = Engine(legality, [dataclasses.replace(rule, bundled=True), *others], forced=[rule.name])
    engine.run(graph, [sample])
    return graph, engine, sample


def _check_compiled(model: onnx.ModelProto, chip: str, sample: Sample) -> None:
    is_float = "fp16" in Registry().target(chip).precisions
    with tempfile.TemporaryDirectory() as folder:
        np.savez(dataset := Path(folder, "sample.npz"), allow_pickle=False, **sample)
        try:
            report = rkpatch.build(
                model, Path(folder, "out"), target=chip, dataset=dataset, precision="fp16" if is_float else None
            )
        except Unfit as failure:
            left = [obstacle.why for obstacle in failure.report.obstacles if obstacle.blocks]
            raise AssertionError(" ".join([failure.report.verdict, *left])) from None
    for output in report.builds[0].accuracy if is_float else ():
        assert output.error <= 0.05, f"in the simulator, {output.name} is off by {output.error:.1%}"


def _was_used(rule: Rule, engine: Engine) -> bool:
    return any(rule.name in rewrite.rules for rewrite in engine.rewrites)


@functools.cache
def _installed_rules() -> list[Rule]:
    return [rule for rule in Registry().rules if rule.bundled]


def _evaluate(model: onnx.ModelProto, sample: Sample) -> list[Any]:
    """Straight from the protobuf, so that this check shares nothing with the engine."""
    import onnxruntime
    from onnx.reference import ReferenceEvaluator

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, sample)
    except Exception:
        return [np.asarray(r) if isinstance(r, np.generic) else r for r in ReferenceEvaluator(model).run(None, sample)]
