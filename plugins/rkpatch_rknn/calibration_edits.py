"""Mixed precision and clipping, under the names from which the toolkit makes those of its own nodes."""

from __future__ import annotations

from typing import Any

from rkpatch import Node
from rkpatch_build import Task, wide_precision

DTYPES = {"fp16": "float16", "int16": "int16"}
POOLS = ("GlobalAveragePool", "AveragePool", "ReduceMean")


def calibration_edits(task: Task) -> dict[str, Any]:
    """`owners` gives our node for each start of a name. The driver takes the longest that fits."""
    nodes = task.graph.nodes
    owners = {value.name: node.name for node in nodes for value in node.writes}
    for node in nodes:
        # A pool that becomes convolutions, and a MatMul that is split, are named after their input.
        suffix = "_gavg" if node.op in POOLS else "_mm" if node.op in ("MatMul", "Gemm") else ""
        if suffix and not (x := node.inputs[0]).is_constant:
            stems = [x.name, f"{x.node.name}#1"] if x.producer else [x.name]
            owners |= {stem + suffix: node.name for stem in stems if not (x.producer and x.node.op == node.op)}
    owners |= {node.name: node.name for node in nodes}
    clipped = {value: task.clipping[value.name] for value in task.graph.values() if value.name in task.clipping}
    return {
        "owners": owners,
        "states": dict(task.states),
        "raised": list(task.raised),
        "dtype": DTYPES.get(wide_precision(task.target) or ""),
        "clipping": {_with_bias(value.node).name: shares for value, shares in clipped.items() if value.producer},
        "input_clipping": {value.name: shares for value, shares in clipped.items() if not value.producer},
    }


def _with_bias(node: Node) -> Node:
    """The toolkit folds the Add of a bias into the MatMul before it."""
    computed = [value.producer for value in node.inputs if not value.is_constant]
    return (
        computed[0] if node.op == "Add" and len(computed) == 1 and computed[0] and computed[0].op == "MatMul" else node
    )
