"""Attributes that rknn-toolkit2's optimiser reads without knowing their defaults."""

from __future__ import annotations

from rkpatch import Job, Stage, graph_pass
from rkpatch_rknn.backend import Rknn2

# PyTorch writes these out, so the optimiser's rules count on them. Which rule crashes depends on the neighbours.
EXPECTED = {"alpha", "beta", "gamma", "epsilon", "axis", "keepdims", "p"}


@graph_pass(Stage.FINISH)
def write_expected_defaults(job: Job) -> bool:
    """Write out the defaults of a node's numeric parameters."""
    has_changed = False
    for node in job.graph.nodes if job.target.toolchain == Rknn2.name else ():
        if missing := {name: value for name, value in node.defaults.items() if name in EXPECTED - node.attrs.keys()}:
            node.attrs, has_changed = node.attrs | missing, True
    return has_changed
