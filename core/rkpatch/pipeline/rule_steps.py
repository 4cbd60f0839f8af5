"""Run the rules, and part their work into steps, so that one rule's accepted error hides no other's."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from rkpatch.errors import Decline
from rkpatch.ir.graph import Graph
from rkpatch.job.job import Job
from rkpatch.rewrite.builder import Builder
from rkpatch.rewrite.engine import Engine
from rkpatch.rewrite.guard import Faulty, attempt
from rkpatch.rewrite.journal import replace
from rkpatch.rewrite.records import Rewrite
from rkpatch.rewrite.rules import Rule
from rkpatch.runtime import ranges
from rkpatch.runtime.compare import TOLERANCE
from rkpatch.runtime.execution import CannotRun, Sample
from rkpatch.verify import dequantization, model_inputs
from rkpatch.verify.agreement import HALF_TOLERANCE
from rkpatch.verify.steps import Step

ANY_FINITE = sys.float_info.max  # `--allow-inexact` accepts whatever is measured at the rule's own results


def apply_rules(job: Job, engine: Engine, before: Step, samples: Sequence[Sample]) -> list[Step]:
    """The steps that lead from `before` to the rewritten graph; none if no rule fired."""
    count, job.fitted_to = len(engine.rewrites), []
    third_party = {rule.name for rule in job.rules if not rule.bundled}
    if job.dataset and third_party:  # no bundled rule asks for ranges
        most = max(ranges.SAMPLES, model_inputs.affordable_samples(job.graph))
        with contextlib.suppress(CannotRun):
            ranges.measure_ranges(job.graph, job.samples_to_fit(most))
        before = dataclasses.replace(before, graph=job.graph.copy())
    if not engine.run(job.graph, samples):
        return []
    rewrites = engine.rewrites[count:]
    fired = {name for rewrite in rewrites for name in rewrite.rules}
    inexact = {name for rewrite in rewrites for name in rewrite.inexact}
    excused = inexact & {*job.options.allow_inexact, *job.options.force}
    excused |= fired & {rule.name for rule in job.rules if rule.dequantizes}
    last = Step(
        "the rules",
        job.graph.copy(),
        dict(job.report.split_outputs),
        tolerance=HALF_TOLERANCE if inexact - excused else TOLERANCE,
        fitted_to=job.fitted_to if third_party & fired else (),
    )
    return [*_one_by_one(job, before, rewrites, excused), last]


def _one_by_one(job: Job, before: Step, rewrites: Sequence[Rewrite], excused: set[str]) -> Iterator[Step]:
    """Apply again, each alone, the `excused` rules and those that made the nodes for them."""
    places: dict[tuple[int, str], set[str]] = defaultdict(set)  # by the rule's place in its chain, and its name
    for rewrite in rewrites:
        end = max((depth + 1 for depth, name in enumerate(rewrite.rules) if name in excused), default=0)
        for key in enumerate(rewrite.rules[:end]):
            places[key].update(rewrite.replaced)
    rules = {rule.name: rule for rule in job.rules}
    for (_, name), origins in sorted(places.items(), key=lambda item: item[0][0]):
        graph, rule = before.graph.copy(), rules[name]
        graph.opset = job.graph.opset
        step, results = Step(name, graph, before.split_outputs), _replay(rule, graph, origins)
        if rule.dequantizes:
            kept = step.computed.keys() - results
            gone = [node for node in before.graph.nodes if node.writes[0].name not in kept]
            step = dataclasses.replace(step, shakes=dequantization.half_steps(gone))
        elif name in excused:
            most = ANY_FINITE if name in job.options.allow_inexact else rule.tolerance
            step = dataclasses.replace(step, accepted={before.computed[result]: most for result in results})
        elif rule.tolerance:
            step = dataclasses.replace(step, tolerance=HALF_TOLERANCE)
        yield (before := step)


def _replay(rule: Rule, graph: Graph, origins: Collection[str]) -> list[str]:
    """Apply a rule at the nodes of these origins, and fix nothing that it makes. Returns the names of its results."""
    names = []
    for node in [node for node in graph.nodes if node.origin in origins]:
        for match in filter(None, (pattern.at(node) for pattern in rule.patterns if node.is_linked)):
            op = Builder(graph, node)
            with contextlib.suppress(Decline, Faulty):
                results = attempt(rule, match, op)
                names += [old.name for old, new in zip(node.outputs, results) if new]
                # Only a new node can take over the name by which a result is compared.
                replace(node, [op.identity(x) if x and x.producer not in op.nodes else x for x in results], op)
    graph.sort()
    return names
