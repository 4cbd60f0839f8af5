"""Accuracy control for `build`: judge a model by its task, and quantize it to a target at the least cost."""

# mypy: disable-error-code="empty-body"

import rkpatch
from rkpatch_build import Compilation, Compiled, Configuration
from rkpatch_quantize.accuracy.closeness import AccuracyMeter
from rkpatch_quantize.accuracy.measures import Measure
from rkpatch_quantize.accuracy.recognition import Output, recognize
from rkpatch_quantize.flags import FLAGS, check_options
from rkpatch_quantize.outputs.output_split import split_mixed_outputs

__all__ = ["AccuracyMeter", "Measure", "Output"]


class Hooks:
    @staticmethod
    @rkpatch.hookspec(firstresult=True)
    def rkpatch_measure(output: Output) -> Measure | None:
        """The measure by which to judge this output, or None to leave the choice to others."""


@rkpatch.hookimpl
def rkpatch_addhooks() -> list[object]:
    return [Hooks]


@rkpatch.hookimpl
def rkpatch_flags() -> list[rkpatch.Flag]:
    return FLAGS


@rkpatch.hookimpl
def rkpatch_passes() -> list[rkpatch.Pass]:
    return [split_mixed_outputs]


@rkpatch.hookimpl
def rkpatch_check_build(config: Configuration) -> None:
    check_options(config)


@rkpatch.hookimpl(trylast=True)
def rkpatch_measure(output: Output) -> Measure:
    return recognize(output)


@rkpatch.hookimpl(trylast=True)
def rkpatch_compile(compilation: Compilation) -> Compiled:
    from rkpatch_quantize.control import compile_accurately  # here, so that other commands start quickly

    return compile_accurately(compilation)
