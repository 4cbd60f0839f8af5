"""Check that the parts in a row compute what the whole model does."""

from __future__ import annotations

from collections.abc import Mapping

import rkpatch
from rkpatch import TOLERANCE, Graph, Job, Obstacle, Sample, Severity, SplitOutput, Stage, graph_pass
from rkpatch_split.parts import HOST_PARTS, HostParts, run_part, samples_of

SAMPLES = 3
SAMPLES_FOR_SIZES = 20  # where one sample has fixed sizes that depend on the data


@graph_pass(Stage.LAST, needed=True)
def verify_parts(job: Job) -> bool:
    """Run the parts in a row beside the whole model."""
    if HOST_PARTS not in job.stash:
        return False
    host = job.stash[HOST_PARTS]
    whole, errors, is_right = host.whole, [], True
    if (verification := whole.report.verification).status == "failed":
        why = f"the model is not verified before it is split: {verification.detail}"
        job.report.obstacles.append(Obstacle("(model)", "", Severity.BLOCKER, why, advice=whole.report.next_step))
        return False
    for sample in host.samples or samples_of(whole, SAMPLES_FOR_SIZES if host.has_fitted_sizes else SAMPLES):
        known = sample | run_part(host.before, sample)
        if got := _finish(host, job.graph, job.report.split_outputs, known):
            errors.append(error := _error(got, run_part(whole.original, sample)))
            if error > TOLERANCE:  # simplification and the rules are verified as in any model, which leaves the cut
                is_right &= _error(_finish(host, job.original, {}, known), run_part(whole.graph, sample)) <= TOLERANCE
    if not errors:
        job.report.warnings.append("The parts are not verified together: no sample gives the NPU's part its shapes.")
    elif is_right:
        job.report.notes.append(f"end to end, the parts are within {max(errors):.1g} of the whole model")
    else:
        why, advice = f"the parts together are off by {max(errors):.2g}", "cut the model with --outputs"
        job.report.obstacles.append(Obstacle("(model)", "", Severity.BLOCKER, why, advice=advice))
    return False


def _error(got: Sample, wanted: Sample) -> float:
    return max(rkpatch.deviation(got[name], array) or 0 for name, array in wanted.items())


def _finish(host: HostParts, part: Graph, split_outputs: Mapping[str, SplitOutput], known: Sample) -> Sample:
    """Go on from the host's first part to the model's outputs. Empty if the NPU's part does not take the sample."""

    def run(tensors: Sample) -> Sample:
        results = run_part(part, tensors)
        return results | {name: split.join(results) for name, split in split_outputs.items()}

    if host.fit:
        results = host.fit(known, run)
    else:
        results = run(known) if all(known[value.name].shape == value.shape for value in part.inputs) else None
    return {} if results is None else known | results | run_part(host.after, known | results)
