"""`--split`: the largest part of a model that the NPU can run, and the parts before and after it for the host."""

import rkpatch
from rkpatch import Companion, Graph, Job, Options
from rkpatch_split.advice import advise_cut
from rkpatch_split.files import AFTER, BEFORE, PLAN, companions
from rkpatch_split.partition import Partition, excerpt, host_nodes, partition
from rkpatch_split.parts import (
    HostParts,
    Prepare,
    adopt_part,
    host_parts,
    host_parts_of,
    observe,
    prepare_npu_part,
    run_part,
)
from rkpatch_split.verification import verify_parts

__all__ = [
    "AFTER",
    "BEFORE",
    "PLAN",
    "HostParts",
    "Partition",
    "adopt_part",
    "excerpt",
    "host_nodes",
    "host_parts",
    "host_parts_of",
    "observe",
    "partition",
    "run_part",
]


@rkpatch.hookimpl
def rkpatch_flags() -> list[rkpatch.Flag]:
    return [rkpatch.Flag("split", "Give the host what the NPU cannot run.", panel="The model")]


@rkpatch.hookimpl(tryfirst=True)  # the user asked for it, so no other plugin's choice may hide it
def rkpatch_prepare(graph: Graph, options: Options, prepare: Prepare) -> Job | None:
    if options.split and {"split", verify_parts.name} & set(options.skip):
        raise rkpatch.UsageError("--split cannot do without its own plugin. Leave out one of --split and --skip.")
    return prepare_npu_part(graph, options, prepare) if options.split else None


@rkpatch.hookimpl(tryfirst=True)
def rkpatch_passes() -> list[rkpatch.Pass]:
    return [verify_parts]


@rkpatch.hookimpl
def rkpatch_companions(job: Job) -> list[Companion]:
    return companions(job)


@rkpatch.hookimpl
def rkpatch_fitted(job: Job) -> None:
    advise_cut(job)
