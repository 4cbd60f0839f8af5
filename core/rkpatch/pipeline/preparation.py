"""The first half of the pipeline: read the model, say what its inputs and outputs are, and check its samples."""

from __future__ import annotations

import onnx

from rkpatch.errors import UsageError, suggest
from rkpatch.extras import Stash
from rkpatch.io import reader, size_limits
from rkpatch.io.reader import ModelSource
from rkpatch.ir.graph import Graph
from rkpatch.job.job import Draft, Job, Progress
from rkpatch.job.passes import Stage
from rkpatch.job.report import Report
from rkpatch.opsets import inference
from rkpatch.options.options import Options
from rkpatch.pipeline.only_and_skip import check_names, selected
from rkpatch.pipeline.registry import Registry
from rkpatch.pipeline.run_pass import PassFailed, run_pass
from rkpatch.target.legality import Legality
from rkpatch.target.target import Target


def prepare(
    model: ModelSource | Graph,
    options: Options,
    progress: Progress,
    *,
    registry: Registry,
    target: Target | None = None,
) -> Job:
    """The first step of `patch`: read the model, freeze, cut and pin it, and check its samples."""
    options = registry.complete(options)
    target = target or registry.target(options.target, options.toolkit_version)
    check_names(options, registry)
    progress("Reading the model")
    graph = model if isinstance(model, Graph) else reader.load(model)

    name = "(in memory)" if isinstance(model, (Graph, onnx.ModelProto)) else str(model)

    def prepare_graph(graph: Graph, wanted: Options) -> Job:
        chosen = target if wanted.target == options.target else registry.target(wanted.target, wanted.toolkit_version)
        return _settle(_draft(name, graph, wanted, chosen, registry, progress), registry)

    job = registry.hook.rkpatch_prepare(graph=graph, options=options, prepare=prepare_graph)
    return job or prepare_graph(graph, options)


def _draft(name: str, graph: Graph, options: Options, target: Target, registry: Registry, progress: Progress) -> Draft:
    if options.opset is not None and not target.min_opset <= options.opset <= target.max_opset:
        raise UsageError(f"{target.name} takes opsets {target.min_opset} to {target.max_opset}, not {options.opset}.")
    if options.precision not in (None, *target.precisions):
        hint = suggest(str(options.precision), target.precisions)
        raise UsageError(f"{target.name} has no precision {options.precision}{hint}.")
    opset = options.opset or min(max(graph.opset, target.min_opset), target.max_opset)
    rules = selected(registry.rules, options)
    passes = selected([item for item in registry.passes if item.stage > Stage.INTERFACE], options)
    for rule in reversed(rules):
        graph.library.references |= rule.references

    report = Report("apply", name, target.name, target.toolkit_version)
    report.opset_before, report.opset_after, report.nodes_before = graph.opset, opset, len(graph.nodes)
    report.warnings += [f"In the profile of {target.name}, {typo}." for typo in target.typos()]
    timer = registry.hook.rkpatch_timer(target=target, precision=options.precision or target.precisions[0])
    legality = Legality(target, opset, registry.checks(target, options.skip), timer)
    return Draft(graph, options, legality, rules, passes, report, progress, registry, Stash())


def _settle(draft: Draft, registry: Registry) -> Job:
    """Run the INTERFACE passes. Only then is it known what a sample looks like."""
    try:
        for item in registry.passes:
            if item.stage is Stage.INTERFACE:
                run_pass(item, draft)
        for node in draft.graph.nodes:
            inference.infer(node)
    except inference.InvalidNode as error:
        raise inference.misfit(error) from error
    except PassFailed as failure:
        raise UsageError(f"The pass {failure.name} failed: {failure.why}. Fix its plugin, or remove it.") from failure
    size_limits.check_sizes(draft.graph)
    dataset = registry.hook.rkpatch_dataset(inputs=draft.graph.inputs, options=draft.options, progress=draft.progress)
    if dataset is None:
        raise UsageError(" ".join(["No plugin makes samples. Install rkpatch again.", *registry.problems]))
    return Job(**vars(draft), original=draft.graph, dataset=dataset)
