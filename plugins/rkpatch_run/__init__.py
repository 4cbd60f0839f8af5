"""Run what `apply` and `build` wrote, with the original model's tensors: here, and on a board."""

# mypy: disable-error-code="empty-body"

from collections.abc import Sequence
from typing import Any

import rkpatch
from rkpatch import Command, Job
from rkpatch_run import metadata, plans
from rkpatch_run.bundle import bundle, bundle_command
from rkpatch_run.plans import as_facts
from rkpatch_run.portable.runner import RunError, Step
from rkpatch_run.run_command import run_command

__all__ = ["RunError", "Step", "as_facts"]


class Hooks:
    @staticmethod
    @rkpatch.hookspec
    def rkpatch_plan(job: Job, plan: dict[str, Any]) -> None:
        """If a pass has changed the model's inputs or outputs: put the step that undoes it into `plan["steps"]`."""


@rkpatch.hookimpl
def rkpatch_addhooks() -> list[object]:
    return [Hooks]


@rkpatch.hookimpl
def rkpatch_commands() -> list[Command]:
    return [Command("run", run_command), Command("bundle", bundle_command, bundle)]


@rkpatch.hookimpl(tryfirst=True)  # before any pass changes the inputs and outputs
def rkpatch_passes() -> list[rkpatch.Pass]:
    return [plans.note_given_model]


@rkpatch.hookimpl(trylast=True)
def rkpatch_fitted(job: Job) -> None:
    plans.check_preparation(job)
    metadata.write(job.graph, plans.onnx_manifest_of(job))


@rkpatch.hookimpl
def rkpatch_manifest(jobs: Sequence[Job], manifest: dict[str, Any]) -> None:
    is_batched = manifest.get("batch_size", 1) > 1
    manifest["plans"] = [plans.for_any_batch(plan) if is_batched else plan for plan in map(plans.plan_of, jobs)]
