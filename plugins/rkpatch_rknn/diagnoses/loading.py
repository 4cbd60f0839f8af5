"""Errors while the toolkit reads a model and folds its constants."""

from __future__ import annotations

from rkpatch_build import APPLY, NORMALIZED, Diagnosis
from rkpatch_rknn.diagnoses.common import (
    AIR,
    EITHER,
    GUIDE1,
    GUIDE2,
    OLD,
    SEEN,
    TOOLKIT1,
    V1,
)

LOADING = [
    Diagnosis(
        "new opset",
        [r"Unsupport onnx opset (?P<opset>\d+)", r"Opset (?P<opset>\d+) is under development"],
        ["E load_onnx: Unsupport onnx opset 20, need <= 19!"],
        "the model is in opset {opset}, which is newer than the toolkit reads",
        advice="for an older toolkit than rkpatch knows, add --opset with the highest that the message names",
        targets=EITHER,
        source=SEEN,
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
        source=f"{GUIDE2}, 5.5.1",
    ),
    Diagnosis(
        "opset conversion",
        [
            r"No Adapter (?:(?:From | To) Version \$?\d+ for | For) (?P<op>[A-Z]\w*?) (?:\W | $)",
            r"adapter_lookup: Assertion",
        ],
        [
            "adapter_lookup: Assertion `false` failed: No Adapter From Version $18 for Split",
            "RuntimeError: No Adapter To Version $17 for Pad",
        ],
        "ONNX's own converter, which the toolkit and PyTorch call, cannot take {op} to another opset",
        APPLY + " --opset 17",
        "rkpatch lowers the opset itself; if your toolkit asks for a lower one, give that as --opset",
        source=f"{AIR}#283, airockchip/ultralytics_yolo11#17",
    ),
    Diagnosis(
        "damaged model",
        [r"Error parsing message"],
        ["google.protobuf.message.DecodeError: Error parsing message"],
        "the model's file is damaged, was not downloaded in full, or is no ONNX file",
        "rkpatch check {model} --target {target}",
        "download or export it again, and compare the checksums",
        EITHER,
        source=f"{GUIDE2}, 5.5.2; {V1}#344",
    ),
    Diagnosis(
        "PyTorch file",
        [r"PytorchStreamReader failed", r"KeyError: ['\"] aten::", r"has no attribute ['\"] _jit_pass_inline"],
        ["RuntimeError: PytorchStreamReader failed reading zip archive", "E KeyError: 'aten::softmax'"],
        "load_pytorch cannot read the model: it takes only a traced model, not saved weights, and knows few operators and releases",
        "",
        "export the model with torch.onnx.export, and give that file to `rkpatch build`",
        source=f"{GUIDE2}, 5.6",
    ),
    Diagnosis(
        "open input shape",
        [
            r"The input shape \[ .{0,200}? \] of ['\"] (?P<input>.{1,200}?) ['\"] is not support",
            r"Invalid input_shape = \[ [\d,-]* \] for input",
        ],
        [
            "E load_onnx: The input shape ['batch', 3, 'height', 640] of 'images' is not support!",
            "E load_onnx: Invalid input_shape = [0, 3, 0, 0] for input 0!",
        ],
        lambda facts: (
            f"{'the input ' + facts['input'] if 'input' in facts else 'an input'} has sizes that are not fixed"
        ),
        APPLY + " --input-shape {input}:SIZES",
        "write the sizes that you will feed, such as 1,3,640,640; an open batch alone needs no --input-shape",
        source=f"{GUIDE2}, 5.5.3; {OLD}#46; {SEEN}",
    ),
    Diagnosis(
        "open input shape, toolkit 1",
        [r"Loading dynamic inputs model is not support"],
        ["E Loading dynamic inputs model is not supported, please fix it first"],
        "an input has sizes that are not fixed, or weights are listed as inputs",
        advice="rkpatch names each open size that needs an --input-shape",
        targets=TOOLKIT1,
        source=f"{GUIDE1}, chapter 5; {V1}#193",
    ),
    Diagnosis(
        "shape from data",
        [
            r"(?:The | of) (?P<op>[A-Z]\w{1,40}) \( ['\"] (?P<name>.{0,200}?) ['\"] \) .{0,40}? will cause the graph to be a dynamic",
            r"The Op of ['\"] (?P<op>\w+) ['\"] is not support",
            r"will cause the graph to be a dynamic",
        ],
        [
            "ValueError: The input 0 of NonZero('y') need to be constant! It will cause the graph to be a dynamic graph!",
            "E build: ValueError: The Op of 'NonZero' is not support! it will cause the graph to be a dynamic graph!",
        ],
        "{op} gives a shape or a scale that depends on the data, which no NPU can run",
        APPLY + " --split",
        "--split runs the unsupported operators on the host",
        source=f"{GUIDE2}, 7.12; {AIR}#136",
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
        source=SEEN,
    ),
    Diagnosis(
        "input type",
        [r"Not support input data type", r"Not Support Dtype: \d"],
        [
            "E load_onnx: Not support input data type 'float16'!",
            "E RKNN: [07:41:15.760] Not Support Dtype: 2. please check precision!",
        ],
        "the toolkit does not take the element type of an input or a tensor, such as float16 or uint8",
        advice="give the model float32 inputs; a program can still feed bytes to it on the board",
        source=f"{GUIDE2}, 7.11; {OLD}#128, {AIR}#526",
    ),
    Diagnosis(
        "rank after fusing",
        [
            r"Invalid rank for input: (?P<name>.{1,300}?) Got: \d+ Expected",
            r"INVALID_ARGUMENT : Invalid rank for input",
        ],
        ["INVALID_ARGUMENT : Invalid rank for input: /ReduceMean_output_0 Got: 4 Expected: 2"],
        "ONNX Runtime got a tensor of the wrong rank; inside `build`, the toolkit's optimiser has changed it, "
        "as 2.3.2 does after a ReduceMean that drops its axes",
        "rkpatch build {model} --target {target} -o model.rknn" + NORMALIZED,
        "2.5.0 builds that form, and with --toolkit-version 2.3.2 rkpatch rewrites it; by hand, use keepdim=True and flatten afterwards. "
        "If the tensor is an input of the model, your script feeds the wrong shape",
        source=f"{AIR}#411 and #527; {SEEN}",
    ),
    Diagnosis(
        "shapes that disagree",
        [r"Inferred (?:shape and existing shape differ | elem type differs from)"],
        [
            "E build: RuntimeError: Inferred shape and existing shape differ in rank: (0) vs (3)",
            "E build: RuntimeError: Inferred elem type differs from existing elem type: (FLOAT) vs (INT64)",
        ],
        "a shape or type that is noted in the graph contradicts the graph; the vendor calls this a fault of older toolkits",
        advice="rkpatch works the shapes out anew; if the error stays, use a newer toolkit",
        source=f"{GUIDE2}, 7.1.1",
    ),
    Diagnosis(
        "node that fails while folding",
        [r"Non-zero status code returned while running (?P<op>\w+?) node\. Name: ['\"] (?P<name>.{0,300}?) ['\"]"],
        [
            "Non-zero status code returned while running Expand node. Name:'Expand_294' Status Message: invalid expand shape"
        ],
        "{op} fails when the toolkit runs the model to fold its constants, most often as a shape depends on an input's value",
        "rkpatch check {model} --target {target}",
        "fix such an input with --input-value; `rkpatch reduce` finds the smallest part of the model that fails in this way",
        is_vague=True,
        source=f"{GUIDE2}, 7.6; {AIR}#114",
    ),
]
