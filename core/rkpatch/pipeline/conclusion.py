"""The last touches to the patched model, and the verdict on it."""

from __future__ import annotations

import copy

import onnx

from rkpatch.ir import protos
from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import spell_shape
from rkpatch.job.job import Job
from rkpatch.job.report import Obstacle
from rkpatch.target.findings import Severity
from rkpatch.target.target import Target


def conclude(job: Job) -> None:
    report, graph = job.report, job.graph
    report.graph, report.nodes_after = graph, len(graph.nodes)
    _set_ir_version(graph, report.opset_before, job.target)
    for old in job.original.outputs:
        new = next((value for value in graph.outputs if value.name == old.name), None)
        declared = old.info and protos.read_type(old.info.type)[1]
        if new and new.is_static and declared is not None and declared != new.shape:
            report.interface.append(f"output {new.name}: {spell_shape(declared)} is now {spell_shape(new.shape)}")

    for value in graph.outputs:
        if value.producer and not protos.type_of(value).WhichOneof("value"):
            why = f"the type of the output {value.name} is not known"
            advice = "write a rule for the custom operator before it"
            report.obstacles.append(
                Obstacle(value.producer.origin, value.producer.kind, Severity.BLOCKER, why, advice=advice)
            )
    blocked = {obstacle.node for obstacle in report.obstacles if obstacle.blocks}
    report.ok = not blocked and report.verification.status != "failed"
    if blocked:
        nodes = "1 node" if len(blocked) == 1 else f"{len(blocked)} nodes"
        report.verdict = f"{nodes} cannot be made to run on {report.target}."
    elif report.verification.next_step:
        report.verdict, report.next_step = "The patched model cannot be verified.", report.verification.next_step
    elif not report.ok:
        report.verdict = "The patched model computes other values than the original."
        report.next_step = "Leave out one rule at a time with --skip to find the one at fault."
    else:
        report.verdict = f"The model fits {report.target}."


def _set_ir_version(graph: Graph, opset_before: int, target: Target) -> None:
    version = graph.shell.ir_version
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", graph.opset)], ignore_unknown=True)
    if graph.opset != opset_before or version > (target.max_ir_version or version):
        version = max(min(needed, target.max_ir_version or needed), 8 * any(node.function for node in graph.nodes))
    graph.shell = copy.deepcopy(graph.shell)
    graph.shell.ir_version = version
