"""Make an ONNX model fit an NPU. Everything that programs and plugins may use is named here."""

from typing import Any

from rkpatch import terminal
from rkpatch.cli.model_command import JsonFlag, ModelArgument, PluginFlag, model_command
from rkpatch.data.datasets import Dataset
from rkpatch.data.feeds import Feed
from rkpatch.errors import Decline, UsageError, require, suggest
from rkpatch.hooks import hookimpl
from rkpatch.io.reader import ModelSource, data_files, load
from rkpatch.io.writer import atomic_write, check_destination, check_model_destination, save
from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import Constant, Node, Value, Variable, spell_shape, upstream
from rkpatch.ir.op_kinds import ELEMENTWISE, RESHAPES
from rkpatch.ir.patterns import Pattern
from rkpatch.ir.protos import definition, to_graph, to_model
from rkpatch.job.commands import Command
from rkpatch.job.job import Job, Pass, Progress, Stage, graph_pass
from rkpatch.job.report import LayerError, Obstacle, Report, Unfit
from rkpatch.opsets.inference import InvalidNode, fold, infer, misfit
from rkpatch.options.options import Options, PathLike
from rkpatch.options.parsing import parse_shape
from rkpatch.pipeline.api import apply, check
from rkpatch.pipeline.driver import patch, prepare
from rkpatch.pipeline.registry import API_VERSION, Registry
from rkpatch.rewrite.builder import Builder
from rkpatch.rewrite.functions import function_rules
from rkpatch.rewrite.guard import Endless, Faulty, attempt
from rkpatch.rewrite.journal import redirect, replace
from rkpatch.rewrite.opset_rewriter import OpsetRewriter
from rkpatch.rewrite.rules import Rule, rule, rules_in
from rkpatch.rewrite.sketches import Box
from rkpatch.runtime.compare import TOLERANCE, deviation
from rkpatch.runtime.execution import CannotRun, Sample, compute, run, stream
from rkpatch.runtime.ranges import measure_ranges
from rkpatch.runtime.rounding_noise import Rounding
from rkpatch.target.findings import Check, Finding, Severity
from rkpatch.target.precisions import is_quantized
from rkpatch.target.profiles import Target, read_profile

__all__ = [
    "API_VERSION",
    "ELEMENTWISE",
    "RESHAPES",
    "TOLERANCE",
    "Box",
    "Builder",
    "CannotRun",
    "Check",
    "Command",
    "Constant",
    "Dataset",
    "Decline",
    "Endless",
    "Faulty",
    "Feed",
    "Finding",
    "Graph",
    "InvalidNode",
    "Job",
    "JsonFlag",
    "LayerError",
    "ModelArgument",
    "ModelSource",
    "Node",
    "Obstacle",
    "OpsetRewriter",
    "Options",
    "Pass",
    "PathLike",
    "Pattern",
    "PluginFlag",
    "Progress",
    "Registry",
    "Report",
    "Rounding",
    "Rule",
    "Sample",
    "Severity",
    "Stage",
    "Target",
    "Unfit",
    "UsageError",
    "Value",
    "Variable",
    "apply",
    "atomic_write",
    "attempt",
    "check",
    "check_destination",
    "check_model_destination",
    "compute",
    "data_files",
    "definition",
    "deviation",
    "fold",
    "function_rules",
    "graph_pass",
    "hookimpl",
    "infer",
    "is_quantized",
    "load",
    "measure_ranges",
    "misfit",
    "model_command",
    "parse_shape",
    "patch",
    "prepare",
    "read_profile",
    "redirect",
    "replace",
    "require",
    "rule",
    "rules_in",
    "run",
    "save",
    "spell_shape",
    "stream",
    "suggest",
    "terminal",
    "to_graph",
    "to_model",
    "upstream",
]


def __getattr__(name: str) -> Any:
    """A plugin's command is a function here too: `rkpatch.build`."""
    if name.startswith("_"):
        raise AttributeError(name)
    return Registry().function(name)
