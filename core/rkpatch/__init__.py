"""Make an ONNX model fit an NPU. Everything that programs and plugins may use is named here."""

from rkpatch.api import apply, check
from rkpatch.builder import Builder
from rkpatch.compare import deviation
from rkpatch.datasets import Dataset
from rkpatch.edits import replace
from rkpatch.errors import Decline, Unfit, UsageError, require, suggest
from rkpatch.findings import Check, Finding, Severity
from rkpatch.graph import Constant, Graph, Node, Value, Variable, upstream
from rkpatch.hooks import hookimpl
from rkpatch.inference import InvalidNode, fold, infer, misfit
from rkpatch.job import Job, Pass, Progress, Stage, graph_pass
from rkpatch.options import Options
from rkpatch.pipeline import patch
from rkpatch.protos import definition, to_graph, to_model
from rkpatch.reading import load
from rkpatch.report import Obstacle, Report
from rkpatch.rounding import rounding_error
from rkpatch.rules import Rule, rule, rules_in
from rkpatch.runtime import CannotRun, Sample, compute, run
from rkpatch.targets import Target, read_profile
from rkpatch.writing import save

__all__ = [
    "Builder",
    "CannotRun",
    "Check",
    "Constant",
    "Dataset",
    "Decline",
    "Finding",
    "Graph",
    "InvalidNode",
    "Job",
    "Node",
    "Obstacle",
    "Options",
    "Pass",
    "Progress",
    "Report",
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
    "check",
    "compute",
    "definition",
    "deviation",
    "fold",
    "graph_pass",
    "hookimpl",
    "infer",
    "load",
    "misfit",
    "patch",
    "read_profile",
    "replace",
    "require",
    "rounding_error",
    "rule",
    "rules_in",
    "run",
    "save",
    "suggest",
    "to_graph",
    "to_model",
    "upstream",
]
