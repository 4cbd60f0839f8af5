"""Every name of the core that programs and plugins may use, as `rkpatch.NAME`."""

# ruff: noqa: F401

from rkpatch.analysis.intervals import Bounds
from rkpatch.analysis.uses import absorbs_nan, reached
from rkpatch.analysis.values import bounds
from rkpatch.errors import Decline, UsageError, describe, require, suggest
from rkpatch.extras import StashKey
from rkpatch.io.reader import ModelSource, data_files, load
from rkpatch.io.writer import atomic_write, check_destination, check_model_destination, save
from rkpatch.ir import schemas
from rkpatch.ir.graph import Graph
from rkpatch.ir.nodes import Constant, Node, Value, Variable, downstream, spell_shape, upstream
from rkpatch.ir.op_kinds import ELEMENTWISE, LAYOUT, RESHAPES, WEIGHTED
from rkpatch.ir.patterns import Pattern
from rkpatch.ir.protos import all_nodes, definition, to_graph, to_model
from rkpatch.job.commands import Command
from rkpatch.job.job import Companion, Draft, Job, Progress
from rkpatch.job.passes import Pass, Stage, graph_pass
from rkpatch.job.report import Obstacle, Report, Section, Unfit
from rkpatch.opsets.inference import InvalidNode, fold, infer, misfit
from rkpatch.options.flag import Flag
from rkpatch.options.options import CORE_FLAGS, Options, PathLike
from rkpatch.options.parsing import parse_shape
from rkpatch.pipeline.api import apply, check
from rkpatch.pipeline.driver import fit, patch
from rkpatch.pipeline.invocation import run_command
from rkpatch.pipeline.preparation import prepare
from rkpatch.pipeline.registry import Registry
from rkpatch.plugin.manager import PluginManager
from rkpatch.plugin.plugin import API_VERSION, hookimpl, hookspec
from rkpatch.rewrite.builder import Builder
from rkpatch.rewrite.engine import Engine
from rkpatch.rewrite.guard import Endless, Faulty, attempt
from rkpatch.rewrite.journal import redirect, replace
from rkpatch.rewrite.records import Rewrite
from rkpatch.rewrite.rules import Rule, rule, rules_in
from rkpatch.runtime.compare import TOLERANCE, deviation
from rkpatch.runtime.execution import CannotRun, Sample, as_function, compute, run, stream
from rkpatch.runtime.ranges import measure_ranges
from rkpatch.runtime.rounding_noise import Rounding
from rkpatch.runtime.samples import noise
from rkpatch.target.findings import Check, Finding, Severity, Timer
from rkpatch.target.legality import Legality
from rkpatch.target.precisions import is_quantized
from rkpatch.target.target import Target
from rkpatch.verify.model_inputs import edge_samples
from rkpatch.verify.steps import SplitOutput
