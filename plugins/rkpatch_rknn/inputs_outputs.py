"""Graph inputs and outputs that rknn-toolkit2 fails on, or drops silently, which moves the others."""

from __future__ import annotations

import numpy as np

from rkpatch import (
    ELEMENTWISE,
    Builder,
    Job,
    Node,
    SplitOutput,
    Stage,
    Variable,
    absorbs_nan,
    bounds,
    graph_pass,
    redirect,
    replace,
)
from rkpatch_rknn.backend import Rknn2

SMALL = 4096  # elements up to which a weight is read to see whether it is zero


@graph_pass(Stage.SIMPLIFY)
def fold_products_with_zero(job: Job) -> bool:
    """The compiler folds these itself, and crashes if an input is then left unused. Folding here finds that input."""
    nodes = [node for node in job.graph.nodes if job.target.toolchain == Rknn2.name and _is_zero_product(node)]
    for node in filter(lambda node: node.is_linked, nodes):
        op = Builder(job.graph, node)
        replace(node, op.Expand(op.constant(0, node.output.dtype), node.output.shape), op)
    return bool(nodes)


def _is_zero_product(node: Node) -> bool:
    factors = node.inputs if node.kind in ("Mul", "MatMul") and node.output.is_static else []
    has_zero = any(value.is_constant and value.size <= SMALL and not value.values.any() for value in factors)
    return has_zero and not (bounds(node.output).may_be_nan and absorbs_nan(node.output))


@graph_pass(Stage.FINISH)
def drop_unused_inputs(job: Job) -> bool:
    unused = [x for x in job.graph.inputs if job.target.toolchain == Rknn2.name and not x.readers and not x.is_output]
    for value in unused:
        job.graph.inputs.remove(value)
        job.report.interface.append(f"input {value.name} is removed: nothing reads it, and the compiler would drop it")
    return bool(unused)


@graph_pass(Stage.FINISH)
def give_scalars_an_axis(job: Job) -> bool:
    """The simulator fails on an input with no axis."""
    scalars = [x for x in job.graph.inputs if job.target.toolchain == Rknn2.name and x.readers and not x.rank]
    for x in (x for x in scalars if not x.is_output):
        needs_scalar = [node for node in x.readers if node.op not in ELEMENTWISE or not node.output.known_shape]
        x.known_shape = (1,)
        if needs_scalar:
            redirect(x, Builder(job.graph, needs_scalar[0]).Reshape(x, np.zeros(0, np.int64)), needs_scalar)
        job.report.interface.append(f"input {x.name}: [] is now [1]")
    return bool(scalars)


@graph_pass(Stage.FINISH)
def name_passed_inputs(job: Job) -> bool:
    """An input that is an output too needs a node, and so a second name."""
    graph = job.graph
    passed = [x for x in graph.inputs if job.target.toolchain == Rknn2.name and x.is_output and x.rank]
    for x in passed:
        y = Variable(graph.names.fresh(f"{x.name}_out"), x.dtype, x.shape)
        Node("Identity", [x], [y], {}, name=graph.names.fresh("Identity"), opset=graph.opset, library=graph.library)
        graph.set_outputs([y if value is x else value for value in graph.outputs])
        job.report.split_outputs[x.name] = SplitOutput(0, [y.name])
        job.report.interface.append(f"output {x.name} is now {y.name}: the compiler drops one that is also an input")
    return bool(passed)
