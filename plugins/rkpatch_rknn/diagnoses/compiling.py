"""Errors and warnings of the toolkit's optimiser and compiler."""

from __future__ import annotations

import re

import numpy as np

from rkpatch import Graph, Node
from rkpatch_build import APPLY, BUILD, NORMALIZED, WRITE_A_RULE, Diagnosis, Facts
from rkpatch_rknn.diagnoses.common import (
    AIR,
    GUIDE2,
    OLD,
    SEEN,
    ZOO,
)

FAULTY_RULE = r"disable_rules=\[ ['\"] (?P<rule>\w+) ['\"] \]"


def _register(facts: Facts) -> str:
    if "value" not in facts:
        return "a size does not fit one of the NPU's registers"
    value, limit = int(facts["value"], 16), int(facts["limit"], 16)
    return f"a size of {value} does not fit one of the NPU's registers, which holds at most {limit}"


def _with_size(facts: Facts, graph: Graph) -> list[Node]:
    """The log names no layer for a broken register, so look for its value: in attributes, or else in shapes."""
    sizes = {int(facts["value"], 16) + less for less in (0, 1)}  # many registers hold a size less one
    in_attributes = [
        n for n in graph.nodes if any(isinstance(v, list) and sizes & set(np.ravel(v)) for v in n.attrs.values())
    ]
    return in_attributes or [n for n in graph.nodes if any(sizes & set(v.known_shape or ()) for v in n.reads)]


def _in_line(facts: Facts, graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if re.search(rf"\b{re.escape(node.op)}\b", facts["line"])]


def _over_volumes(_: Facts, graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if "Pool" in node.op and len(node.inputs[0].known_shape or ()) > 4]


COMPILING = [
    Diagnosis(
        "no kernel",
        [r"No lowering found for: (?P<name>.{0,300}?), node type = (?P<op>\w+?) (?:,|\Z)"],
        ["No lowering found for: /Min, node type = Min, use CustomOperatorLower instead."],
        "the compiler has no kernel for {op}, so no board can load the file",
        advice=WRITE_A_RULE,
        status="no_kernel",
        spoils=True,
        source=f"{AIR}#93; {SEEN}",
    ),
    Diagnosis(
        "no kernel, old toolkit",
        [r"Meet unsupported operator: (?P<op>\w+) \( name= ['\"] (?P<name>.{0,300}?) ['\"]"],
        ['Fatal: Meet unsupported operator: Sqrt(name="Sqrt_51").'],
        "this old release of the toolkit has no kernel for {op}",
        advice="update the toolkit and the board's runtime, since rkpatch knows the operators of 2.3.2 and later; "
        "or run that operator on the host, with --split",
        status="no_kernel",
        source=f"{OLD}#10 and #157",
    ),
    Diagnosis(
        "register",
        [r"REGTASK: The bit width .{0,200}? limit: (?P<limit>0x[0-9a-f]{1,16}), value: (?P<value>0x[0-9a-f]{1,16})"],
        [
            "E RKNN: REGTASK: The bit width of field value exceeds the limit, target: v2, offset: 0x1014, shift = 0, limit: 0x7, value: 0x32"
        ],
        _register,
        advice=WRITE_A_RULE,
        locate=_with_size,
        spoils=True,
        source=f"{AIR}#315 and #419; {SEEN}",
    ),
    Diagnosis(
        "int16 on this chip",
        [r"Conv Not Support u8 -> i16"],
        ["E RKNN: [10:12:56.053] Conv Not Support u8->i16 For Now"],
        "the model is quantized to int16, and this chip has no Conv from 8-bit pixels to int16 (Not Support u8->i16), as users find on the RV1126B",
        BUILD,
        "use int8 or float16 there, and not w16a16i: the toolkit's reference gives int16 only for the RV1103 and RV1106",
        {"": "rv1126b"},
        spoils=True,
        source=f"{AIR}#455; Rockchip's API reference for RKNN-Toolkit2 2.3.2, 2.2",
    ),
    Diagnosis(
        "unsupported form",
        [
            r"^.{0,60}? E RKNN: \[ [^\]\n]* \] (?P<what> .{0,300}? (?:(?i: only support | not support) | REGTASK (?!: The bit width)) .*)"
        ],
        [
            "E RKNN: [10:12:56.053] MaxPool dilations=2, only support dilations=1",
        ],
        lambda facts: f"the NPU cannot run this form: {facts['line'].partition('] ')[2] or facts['line']}",
        advice=WRITE_A_RULE,
        locate=_in_line,
        spoils=True,
        is_general=True,
        source=SEEN,
    ),
    Diagnosis(
        "optimiser",
        [
            r"(?s)Op name: (?P<name>(?:(?!Input:).){1,200}?) \n? Input: (?:(?!Opname:).){0,3000}? " + FAULTY_RULE,
            FAULTY_RULE,
        ],
        [
            "W You can add disable_rules=['seperate_conv_rs_split'] in rknn.config() to temporarily disable the error rule!"
        ],
        "the compiler's optimiser crashed in its rule {rule}",
        "rkpatch build {model} --target {target} -o model.rknn" + NORMALIZED,
        "`build` rewrites the forms that are known to do this, and otherwise disables the rule",
        status="crash",
        source=SEEN,
    ),
    Diagnosis(
        "pool over three dimensions",
        [r"_?M_?range_?check"],
        ["what():  vector::_M_range_check: __n (which is 2) >= this->size() (which is 3)"],
        "the compiler aborts on an index out of range, as it does on a pool over three dimensions",
        locate=_over_volumes,
        status="crash",
        source=SEEN,
    ),
    Diagnosis(
        "layer that cannot be tiled",
        [r"Failed to config layer: ['\"] (?P<op>\w+) : (?P<name>.{0,300}?) ['\"], Fatal Error"],
        ["E RKNN: Failed to config layer: 'Conv:/head/Conv', Fatal Error"],
        "the compiler aborts on a {op} that it cannot fit into the NPU",
        status="crash",
        source=SEEN,
    ),
    Diagnosis(
        "too many dimensions",
        [r"Meet unsupported dims in"],
        ["E RKNN: [14:54:19.438] Meet unsupported dims in reducesum, dims: 6"],
        "an operator has more than the four dimensions that the NPU works in",
        status="crash",
        source=f"{GUIDE2}, 7.4",
    ),
    Diagnosis(
        "compiler pass",
        [r"failed to run pass:", r"invalid tensor malloc size"],
        [
            "E RKNN: [11:07:16.356] failed to run pass: rknn::RKNNAddSecondaryNode",
            "E RKNN: [16:50:26.190] invalid tensor malloc size, tensor name: , target: CPU, size: 0",
        ],
        "a step inside the compiler failed on this model, and the log does not say on which layer",
        status="crash",
        is_vague=True,
        source=f"k2-fsa/sherpa-onnx#2880, {AIR}#193",
    ),
    Diagnosis(
        "float16 range",
        [
            r"The range \[ .{0,80}? \] of ['\"] (?P<name>.{1,300}?) ['\"] is out of the float16",
            r"outlier value .{0,80}? out of the float16",
        ],
        ["W inference: The range [17120.0, inf] of '/mlp/ReduceL2_output_0' is out of the float16!"],
        "a value passes 65504, the largest that float16 holds, so the results are wrong",
        APPLY + " --dataset samples/" + NORMALIZED,
        "rkpatch measures the ranges on your samples, and rescales what overflows",
        status="wrong",
        source=f"{GUIDE2}, 9.15; {SEEN}",
    ),
    Diagnosis(
        "outlier weights",
        [r"found outlier value, this may affect"],
        ["W build: found outlier value, this may affect quantization accuracy"],
        "there is no error, but a few weights are far larger than the rest, so int8 may lose accuracy",
        BUILD,
        "`build` measures the accuracy on your samples, and keeps the layers that need it in 16 bits",
        status="wrong",
        source=f"{AIR}#466, {ZOO}#311",
    ),
    Diagnosis(
        "large Transpose",
        [r"Transpose will fallback to CPU", r"channel is too large, may produce"],
        [
            "W RKNN: [13:52:53.504] Transpose will fallback to CPU, because input shape has exceeded the max limit, height(256) * width(2560) = 655360, required product no larger than 8192!",
            "E RKNN: [11:31:01.895] channel is too large, may produce thousands of regtask, fallback to cpu!",
        ],
        "there is no error, but a layer, most often a Transpose, is too large for this NPU and runs on the CPU, which is slow",
        advice="a smaller input helps, and the RK3576 has looser limits. Do not force it onto the NPU with op_target. "
        "The RV1103 and RV1106 cannot run a Transpose on the CPU",
        locate=lambda _, graph: [node for node in graph.nodes if node.op == "Transpose"],
        status="cpu",
        source=f"{AIR}#88, #145 and #490, {ZOO}#227",
    ),
    Diagnosis(
        "shape for the CPU",
        [r"not support Target:NPU, turn to Target:CPU"],
        ["I RKNN: [10:18:39.903] Compiler: LayerNorm: Shape not support Target:NPU, turn to Target:CPU implement."],
        "there is no error, but the NPU does not take a layer's shape, so the layer runs on the CPU, which is slow",
        advice="`rkpatch check` lists the layers that would stay there",
        status="cpu",
        source=f"{OLD}#162",
    ),
    Diagnosis(
        "crash without a word",
        [r">>>>>> start: (?:rknn::)? (?P<step>\w+?) (?:\Z | Segmentation | Aborted)"],
        ["D RKNN: >>>>>> start: OpEmit"],
        "the log ends in the compiler's step {step}, so the compiler crashed or hangs there",
        status="crash",
        is_vague=True,
        source=SEEN,
    ),
    Diagnosis(
        "CPU layer",
        [
            r"^.{0,40}? \] \d+ (?P<op>(?!InputOp|OutputOp|Reshape)[A-Za-z]\w*?) (?:FLOAT\d*|U?INT\d+|BOOL) CPU .*? [A-Za-z]: (?P<name>.*)"
        ],
        [
            "D RKNN: [14:16:10.830] 2    AveragePool    FLOAT16  CPU    (1,16,8,8)  (1,16,8,8)  0/0/0  2  AveragePool:pool"
        ],
        "there is no error, but {op} runs on the CPU, which is slow",
        advice="`rkpatch check` lists the layers that would stay there",
        status="cpu",
        is_vague=True,
        source=SEEN,
    ),
]
