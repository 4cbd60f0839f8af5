"""What rknn-toolkit2 and the boards' runtimes say when they fail. Errors of toolkit 1.x are mostly Acuity's."""

from __future__ import annotations

import re

import numpy as np

from rkpatch import Graph, Node
from rkpatch_build import APPLY, BUILD, NORMALIZED, WRITE_A_RULE, Diagnosis, Facts

TOOLKIT1 = {"": "rk3399pro"}
EITHER = {r"RKNNlib | higher than the checker": "rk3399pro", "": "rk3588"}
BOARD = {r"librknnmrt | unsupport cpu | luckfox": "rv1106", "": "rk3588"}
FAULTY_RULE = r"disable_rules=\[ ['\"] (?P<rule>\w+) ['\"] \]"


def _register(facts: Facts) -> str:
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


CONVERSION = [
    Diagnosis(
        "new opset",
        [r"Unsupport onnx opset (?P<opset>\d+)", r"Opset (?P<opset>\d+) is under development"],
        ["E load_onnx: Unsupport onnx opset 20, need <= 19!"],
        "the model is in opset {opset}, which is newer than the toolkit reads",
        advice="for an older toolkit than rkpatch knows, add --opset with the highest that the message names",
        targets=EITHER,
    ),
    Diagnosis(
        "new IR version",
        [r"(?:Your model ir_version \d* is higher than | Unsupported model IR version) (?!(?s:.*) rknn building)"],
        [
            "Your model ir_version is higher than the checker's.",
            "Unsupported model IR version: 10, max supported IR version: 9",
        ],
        "the file is in a newer version of ONNX's format than the toolkit reads",
        advice="a lower --opset also gives a lower IR version",
        targets=EITHER,
    ),
    Diagnosis(
        "open input shape",
        [r"The input shape \[ .{0,200}? \] of ['\"] (?P<input>.{1,200}?) ['\"] is not support"],
        ["E load_onnx: The input shape ['batch', 3, 'height', 640] of 'images' is not support!"],
        "the input {input} has sizes that are not fixed",
        APPLY + " --input-shape {input}:SIZES",
        "write the sizes that you will feed, such as 1,3,640,640; an open batch alone needs no --input-shape",
    ),
    Diagnosis(
        "open input shape, toolkit 1",
        [r"Loading dynamic inputs model is not supported"],
        ["E Loading dynamic inputs model is not supported, please fix it first"],
        "an input has sizes that are not fixed, or weights are listed as inputs",
        advice="rkpatch names each open size that needs an --input-shape",
        targets=TOOLKIT1,
    ),
    Diagnosis(
        "shape from data",
        [
            r"(?:The | of) (?P<op>[A-Z]\w{1,40}) \( ['\"] (?P<name>.{0,200}?) ['\"] \) .{0,40}? will cause the graph to be a dynamic"
        ],
        ["ValueError: The input 0 of NonZero('y') need to be constant! It will cause the graph to be a dynamic graph!"],
        "{op} gives a shape or a scale that depends on the data, which no NPU can run",
        APPLY + " --split",
        "--split runs the unsupported operators on the host",
    ),
    Diagnosis(
        "custom operator",
        [
            r"In Node, \( \" (?P<name>[^\"]{0,200}) \", (?P<op>\w+), \"[^\"]+\" .{0,900}? No (?:opset import | Op registered)",
            r"\b(?P<op>[A-Z]\w{0,60}) \(-1\) is not a registered function/op",
        ],
        [
            'INVALID_GRAPH : This is an invalid model. In Node, ("y", Squash, "com.example", -1) : Error No opset import for domain \'com.example\''
        ],
        "{op} is a custom operator, which the toolkit does not know",
        "rkpatch check {model} --target {target}",
        "if no bundled rule fixes it, write one: docs/tutorial.md",
    ),
    Diagnosis(
        "no kernel",
        [r"No lowering found for: (?P<name>.{0,300}?), node type = (?P<op>\w+?) (?:,|\Z)"],
        ["No lowering found for: /Min, node type = Min, use CustomOperatorLower instead."],
        "the compiler has no kernel for {op}, so no board can load the file",
        advice=WRITE_A_RULE,
        status="no_kernel",
        spoils=True,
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
    ),
    Diagnosis(
        "unsupported form",
        [
            r"^.{0,60}? E RKNN: \[ [^\]\n]* \] (?P<what> .{0,300}? (?:(?i: only support | not support) | REGTASK (?!: The bit width)) .*)"
        ],
        [
            "E RKNN: [10:12:56.053] MaxPool dilations=2, only support dilations=1",
            "E RKNN: [10:12:56.053] Conv Not Support u8->i16 For Now",
        ],
        lambda facts: f"the NPU cannot run this form: {facts['line'].partition('] ')[2] or facts['what']}",
        advice=WRITE_A_RULE,
        locate=_in_line,
        spoils=True,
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
    ),
    Diagnosis(
        "pool over three dimensions",
        [r"_?M_?range_?check"],
        ["what():  vector::_M_range_check: __n (which is 2) >= this->size() (which is 3)"],
        "the compiler aborts on an index out of range, as it does on a pool over three dimensions",
        locate=_over_volumes,
        status="crash",
    ),
    Diagnosis(
        "layer that cannot be tiled",
        [r"Failed to config layer: ['\"] (?P<op>\w+) : (?P<name>.{0,300}?) ['\"], Fatal Error"],
        ["E RKNN: Failed to config layer: 'Conv:/head/Conv', Fatal Error"],
        "the compiler aborts on a {op} that it cannot fit into the NPU",
        status="crash",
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
    ),
    Diagnosis(
        "dataset",
        [
            r"Unsupport file | The image of .{1,400}? is invalid | Dataset file .{1,400}? not found",
            r"The input num: \d+ in .{1,400}? not match input num | shape \( [\d,]* \) is wrong, expect .n",
            r"FIFOQueue .{0,80}? is closed and has insufficient elements",
        ],
        [
            "E build: Unsupport file 3!",
            "E build: The image of photos/a.jpg is invalid!",
            "E build: Dataset file dataset.txt not found!",
            "E build: The input num: 0 in dataset.txt not match input num: 1 in model !",
            "ValueError: The input('a.npy') shape (1, 8, 8, 3) is wrong, expect 'nchw' like (1, 3, 8, 8)!",
            "OutOfRangeError: FIFOQueue '_0_fifo_queue' is closed and has insufficient elements",
        ],
        "the toolkit cannot read the dataset: a file is missing or in another layout, or the list has a label, "
        "a space, a comment or a BOM",
        BUILD,
        "rkpatch takes a folder or such a list as it is, and names the line or the sample that is wrong",
        {r"FIFOQueue": "rk3399pro", "": "rk3588"},
    ),
    Diagnosis(
        "mean and std",
        [r"The len of (?:mean|std)_values .{0,200}? expect (?P<channels>\d+)"],
        ["E load_onnx: The len of mean_values ([0, 0, 0]) for input 0 is wrong, expect 224!"],
        "the toolkit takes the input's second axis, of {channels}, for its channels, and the means are not that many",
        BUILD,
        "rkpatch also takes a model whose channels come last",
    ),
    Diagnosis(
        "chip without float16",
        [r"not support do_quantization = False"],
        ["E build: Current target_platform(rv1106) not support do_quantization = False!"],
        "this chip runs only quantized models",
        BUILD,
        "quantizing needs a few typical samples",
        {"": "rv1106"},
    ),
    Diagnosis(
        "layer without scales",
        [r"The \w+\('(?P<node>.*?)'\) not supported 'float16' dtype"],
        ["E build: The Conv('Conv_1') not supported 'float16' dtype at rv1103/rv1106!"],
        "the model comes quantized only in part, and this chip has no float16 for the rest",
        BUILD,
        "quantize every layer, or build the float model",
        {"": "rv1106"},
    ),
    Diagnosis(
        "crash without a word",
        [r">>>>>> start: (?:rknn::)? (?P<step>\w+?) (?:\Z | Segmentation | Aborted)"],
        ["D RKNN: >>>>>> start: OpEmit"],
        "the log ends in the compiler's step {step}, so the compiler crashed or hangs there",
        status="crash",
        is_vague=True,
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
    ),
]

ON_THE_BOARD = [
    Diagnosis(
        "CPU operator",
        [
            r"Unsupport CPU op: (?P<op>\w+?) (?:in this | \W | \Z)",
            r"unsupport cpu (?P<op>\w+?) op, op name: \w+: (?P<name>.{1,300}?) in current",
            r"[Uu]nsupport (?:CPU|cpu) (?P<op>\w+?) op",
        ],
        [
            "E RKNN: Unsupport CPU op: ReduceL2 in this librknnrt.so",
            "E RKNN: unsupport cpu Transpose op, op name: Transpose:/Transpose in current",
        ],
        "{op} fell back to the CPU, and the board's runtime has no kernel for it",
        advice="add --toolkit-version 2.3.2 if the board's runtime is that old or older; if the operator stays, "
        "list it under no_kernel in a profile of your own (docs/targets.md)",
        targets=BOARD,
        status="no_kernel",
    ),
    Diagnosis(
        "old runtime",
        [r"Invalid RKNN model version"],
        ["E RKNN: Invalid RKNN model version 6"],
        "the board's runtime is older than the toolkit that wrote the file",
        "",
        "replace librknnrt.so on the board, and any copy beside your program, with that of the toolkit's release",
    ),
    Diagnosis(
        "other chip",
        [r"does not match the RKNPU hardware | but current platform is"],
        ["E RKNN: The rknn model does not match the RKNPU hardware version!"],
        "the file was built for another chip",
        "rkpatch build {model} --target CHIP -o model.rknn" + NORMALIZED,
        "name the board's own chip; `rkpatch targets` lists them",
    ),
    Diagnosis(
        "damaged file",
        [r"invalid RKNN_MAGIC | Invalid RKNN format"],
        ["E RKNN: parseRKNN: invalid RKNN_MAGIC!"],
        "the board's file is damaged, or is no .rknn file",
        "",
        "copy it to the board again, and compare the checksums",
    ),
    Diagnosis(
        "no driver",
        [r"failed to open rknpu module"],
        ["E RKNN: failed to open rknpu module, need to insmod rknpu dirver!"],
        "the program cannot open the NPU's driver",
        "",
        "check that the kernel has the rknpu driver, and that your user may open its device",
    ),
]
