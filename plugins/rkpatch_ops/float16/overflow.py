"""Find the values that overflow float16, and rescale them or name their nodes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import rkpatch
from rkpatch import CannotRun, Engine, Graph, Job, Node, Obstacle, Sample, Severity, Stage, Value, graph_pass
from rkpatch_ops.float16 import inner_values
from rkpatch_ops.float16.emulation import Outcome, have_same_outputs, outcome_in_float16
from rkpatch_ops.float16.fixed_scale import scale_normalizations, scale_tensors
from rkpatch_ops.float16.masks import with_soft_masks
from rkpatch_ops.float16.rounded_casts import rounded_casts
from rkpatch_ops.float16.square_roots import use_square_roots
from rkpatch_ops.float16.survey import Survey, overflowing_nodes, overflows, peak, runs_in_float16
from rkpatch_ops.helpers.numeric import FLOAT16_MAX

Plan = Sequence[Callable[[Graph], bool]]

# From the fewest layers to the widest range. A compiler still fuses a normalization whose input is scaled.
PLANS: tuple[Plan, ...] = (
    (scale_normalizations, scale_tensors),
    (scale_normalizations, use_square_roots, scale_tensors),
    (use_square_roots, scale_tensors),
)
LIKE_INFINITY = 1e9
ADVICE = "scale the model's values down, or quantize it: --precision int16 or int8"


@graph_pass(Stage.FINISH, needed=True)
def rescale_overflows(job: Job) -> bool:
    """Rescale values that overflow float16, such as squares and variances, and report those that cannot be."""
    if not runs_in_float16(job):
        return False
    survey = Survey(job)
    try:
        survey.measure(job.graph)
    except CannotRun:
        return False
    job.report.obstacles += rounded_casts(job, survey)
    has_changed = _rescale_tensors(job, survey) | _rescale_sums(job, survey)
    if survey.count < len(job.dataset):
        part = f"{survey.count} of the {len(job.dataset)} samples, and on the extreme ones"
        job.report.notes.append(f"no value comes near float16's limit on {part}")
    return has_changed


def _rescale_tensors(job: Job, survey: Survey) -> bool:
    original = job.graph
    if inner_values.large_norms(original):
        inner_values.write_out_norms(original := original.copy())
        survey.measure(original)
    if not _has_overflow(job, original) or not _is_harmed(original, survey):  # infinity before a Sigmoid, say
        return False
    found = _obstacles(_sources(original))
    if softer := with_soft_masks(original, survey):
        survey.measure(original := softer)
    graph, left = _best_form(job, original, survey)
    if left and not job.dataset and not _is_harmed_on_other_noise(job, graph):
        job.report.warnings.append(f"On some noise, {left[0].why} at {left[0].node}. Give real samples with --dataset.")
        return False
    job.graph = graph
    job.report.obstacles += left
    _report_fixed(job, [item for item in found if all(item.node != other.node for other in left)])
    return True


def _best_form(job: Job, original: Graph, survey: Survey) -> tuple[Graph, list[Obstacle]]:
    """A form that is right on all samples, on quiet ones and on silence. Or else the nodes that have none."""
    tried: dict[Outcome, Graph] = {}
    for graph in _forms(job, original, survey):
        tried.setdefault(_outcome(graph, original, survey), graph)
        if Outcome.RIGHT in tried:
            break
    if (best := min(tried, default=Outcome.WRONG)) is not Outcome.WRONG:
        return tried[best], []
    advice = ADVICE if job.dataset else f"this is on noise, so give real samples with --dataset; or {ADVICE}"
    if (graph := tried.get(best, original)) is original or _is_harmed(graph, survey):
        return graph, _obstacles(overflowing_nodes(graph), advice)
    return original, _obstacles(overflowing_nodes(original), advice, ", and scaled down it would lose quiet input")


def _outcome(graph: Graph, original: Graph, survey: Survey) -> Outcome:
    outcome = outcome_in_float16(graph, original, itertools.chain(survey.quiet_copies(), survey))
    if outcome is Outcome.WRONG or not have_same_outputs(graph, original, survey, rkpatch.TOLERANCE):
        return Outcome.WRONG
    return max(outcome, min(outcome_in_float16(graph, original, survey.faint_copies()), Outcome.TOLERABLE))


def _forms(job: Job, original: Graph, survey: Survey) -> Iterator[Graph]:
    """The result of each plan that the target can run. Noise says little of the range, so then the wide come first."""
    blocked, seen = _blocked(job, original), set()
    for plan in PLANS if job.dataset else (*PLANS[1:], PLANS[0]):
        graph, steps = original.copy(), []
        for step in plan:
            if step(graph):
                steps.append(step)
                survey.measure(graph)
        if tuple(steps) not in seen:
            seen.add(tuple(steps))
            if _legalize(job, graph, original, survey):
                survey.measure(graph)
            if _blocked(job, graph) <= blocked:
                yield graph


def _legalize(job: Job, graph: Graph, original: Graph, survey: Survey) -> bool:
    """Apply the rules to the new nodes, if the target has a finding on one."""
    names = {node.name for node in original.nodes}
    if not any(job.judge.findings(node) for node in graph.nodes if node.name not in names):
        return False
    return Engine(job.judge, job.rules).run(graph, list(itertools.islice(survey, 1)))


def _blocked(job: Job, graph: Graph) -> set[str]:
    return {node.origin for node in graph.nodes for f in job.judge.findings(node) if f.severity is Severity.BLOCKER}


def _is_harmed(graph: Graph, samples: Iterable[Sample]) -> bool:
    return outcome_in_float16(graph, graph, samples) is Outcome.WRONG


def _has_overflow(job: Job, graph: Graph) -> bool:
    """Noise cannot show how a mask is used. So then it is left to the compiler, which limits constants to 65504."""
    return any(job.dataset or not any(map(_stands_for_infinity, node.reads)) for node in _sources(graph))


def _stands_for_infinity(value: Value) -> bool:
    return value.is_constant and peak(value) >= LIKE_INFINITY


def _is_harmed_on_other_noise(job: Job, graph: Graph) -> bool:
    """Noise may hold what real input never does, such as a divisor near zero."""
    noise = job.dataset.normalize(job.dataset.raw_noise(1, low=0.5))
    return _has_overflow(job, graph) and _is_harmed(graph, [noise])


def _rescale_sums(job: Job, survey: Survey) -> bool:
    sums = inner_values.large_sums(job.graph, survey)
    _report_fixed(job, [_obstacle(node, f"a part of the sum in {node.op} may reach", sums[node]) for node in sums])
    for node, size in sums.items():
        inner_values.shrink_sum(job.graph, node, size)
    return bool(sums)


def _sources(graph: Graph) -> list[Node]:
    """The nodes at which an overflow starts."""
    return [node for node in overflowing_nodes(graph) if not any(v.producer and overflows(v) for v in node.reads)]


def _obstacles(nodes: Iterable[Node], advice: str = "", remark: str = "") -> list[Obstacle]:
    """One for each node of the user's model."""
    found: dict[str, Obstacle] = {}
    for node in nodes:
        size = max(map(peak, (*node.reads, *node.writes)))
        found.setdefault(node.origin, _obstacle(node, f"{node.op} reaches", size, advice, remark))
    return list(found.values())


def _obstacle(node: Node, subject: str, size: float, advice: str = "", remark: str = "") -> Obstacle:
    why = f"{subject} {size:.3g}, beyond float16's {FLOAT16_MAX:.0f}{remark}"
    return Obstacle(node.origin, node.kind, Severity.BLOCKER, why, advice=advice)


def _report_fixed(job: Job, obstacles: Sequence[Obstacle]) -> None:
    for obstacle in obstacles:
        obstacle.mended_by = [rescale_overflows.name]
        job.report.notes.append(f"rescaled around {obstacle.node}, because {obstacle.why}")
    job.report.obstacles += obstacles
