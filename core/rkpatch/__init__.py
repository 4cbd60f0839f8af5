"""Make an ONNX model fit an NPU. Everything that programs and plugins may use is named here."""

from typing import Any

from rkpatch import terminal
from rkpatch.api import apply, check
from rkpatch.attempts import Endless, Faulty, attempt
from rkpatch.builder import Builder
from rkpatch.commands import Command
from rkpatch.compare import TOLERANCE, deviation
from rkpatch.datasets import Dataset
from rkpatch.edits import redirect, replace
from rkpatch.errors import Decline, Unfit, UsageError, require, suggest
from rkpatch.feeds import Feed
from rkpatch.findings import Check, Finding, Severity
from rkpatch.flag_values import parse_shape
from rkpatch.flags import JsonFlag, ModelArgument, PluginFlag, model_command
from rkpatch.functions import function_rules
from rkpatch.graph import Constant, Graph, Node, Value, Variable, spell_shape, upstream
from rkpatch.hooks import hookimpl
from rkpatch.inference import InvalidNode, fold, infer, misfit
from rkpatch.job import Job, Pass, Progress, Stage, graph_pass
from rkpatch.kinds import ELEMENTWISE, RESHAPES
from rkpatch.options import Options, PathLike
from rkpatch.patterns import Pattern
from rkpatch.pipeline import patch, prepare
from rkpatch.protos import definition, to_graph, to_model
from rkpatch.ranges import measure_ranges
from rkpatch.reading import ModelSource, data_files, load
from rkpatch.registry import API_VERSION, Registry
from rkpatch.report import LayerError, Obstacle, Report
from rkpatch.rounding import Rounding
from rkpatch.rules import Rule, rule, rules_in
from rkpatch.runtime import CannotRun, Sample, compute, run, stream
from rkpatch.sketches import Box
from rkpatch.targets import Target, read_profile
from rkpatch.writing import atomic_write, check_destination, check_model_destination, save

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
