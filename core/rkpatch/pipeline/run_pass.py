"""Run one pass, and name it if it fails."""

from __future__ import annotations

import logging

import onnx_graphsurgeon as gs

from rkpatch.errors import UsageError, describe
from rkpatch.job.job import Draft
from rkpatch.job.passes import Pass, Stage
from rkpatch.job.report import Unfit
from rkpatch.opsets import inference

log = logging.getLogger("rkpatch")


class PassFailed(Exception):
    def __init__(self, name: str, why: str) -> None:
        self.name, self.why = name, why


def run_pass(item: Pass, job: Draft) -> bool:
    """Returns whether it changed the graph."""
    try:
        if isinstance(result := item.function(job), gs.Graph):
            job.graph = result
        if changed := result is not False:
            job.graph.sort()
    except (UsageError, Unfit):
        raise
    except (Exception, SystemExit) as error:
        if item.stage is Stage.INTERFACE and isinstance(error, inference.InvalidNode):
            raise
        log.debug("%s raised", item.name, exc_info=True)
        raise PassFailed(item.name, f"it raised {describe(error)}") from error
    return changed
