"""What Acuity says when it fails: as acuitylite, in the VIM3's SDK, and inside rknn-toolkit 1.x."""

from __future__ import annotations

from functools import partial

from rkpatch import Graph, Node
from rkpatch_acuity.safe_names import nodes_for_plain_name
from rkpatch_build import WRITE_A_RULE, Diagnosis, Facts, by_name

GUIDE = "Rockchip's Trouble Shooting guide for RKNN Toolkit 1.7.5"
ROCKCHIP = r"RKNNlib | RKNN_mark | RKNN_OP | rknn[./]api | Catch exception when | rknn_toolkit"


def _named(facts: Facts, graph: Graph) -> list[Node]:
    return by_name(facts, graph) or nodes_for_plain_name(facts.get("name", ""), graph)


diagnosis = partial(Diagnosis, targets={ROCKCHIP: "rk3399pro", "": "vim3"}, locate=_named)


def _reshape(facts: Facts) -> str:
    if "wanted" not in facts:
        return (
            "a Reshape gets another number of elements than it is written for, most often as calibration feeds a batch"
        )
    given, wanted = int(facts["given"]), int(facts["wanted"])
    if not wanted:
        return "a Reshape's target has a 0, which the toolkit does not read as 'the same size'"
    if given % wanted:
        return f"a Reshape is written for {wanted} elements and gets {given}, so its input has another shape"
    return f"a Reshape is written for one sample, and calibration feeds a batch of {given // wanted}"


def _reshaping(facts: Facts, graph: Graph) -> list[Node]:
    reshapes = (node for node in graph.nodes if node.op in ("Reshape", "Flatten", "Squeeze", "Unsqueeze"))
    fitting = [node for node in reshapes if node.output.is_static and node.output.size == int(facts["wanted"])]
    return _named(facts, graph) or fitting[:1]


def _recurrent(_: Facts, graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.op in ("LSTM", "GRU", "RNN")]


RESHAPE = r"Cannot reshape a tensor with (?P<given>\d{1,18}) elements to shape \[ [\d,?-]* \] \( (?P<wanted>\d{1,18}) elements \)"

DIAGNOSES = [
    diagnosis(
        "batch",
        [
            RESHAPE + r" for ['\"] (?:\{\{node)? (?P<name>[^'\"}]{1,400})",
            RESHAPE,
            r"Input to reshape is a tensor with (?P<given>\d{1,18}) values, but the requested shape has (?P<wanted>\d{1,18})",
        ],
        [
            "ValueError: Cannot reshape a tensor with 204800 elements to shape [1,2048] (2048 elements) for 'Reshape_495_1'",
            "InvalidArgumentError: Input to reshape is a tensor with 204800 values, but the requested shape has 2048",
        ],
        _reshape,
        advice="`apply` writes shapes that work for any batch size; so does `build`, for a toolkit that calibrates in batches",
        locate=_reshaping,
    ),
    diagnosis(
        "batch beside a constant",
        [r"ConcatOp : Dimension \d in both shapes must be equal"],
        ["ConcatOp : Dimension 0 in both shapes must be equal: shape[0] = [1,1,16] vs. shape[1] = [100,4,16]"],
        "a Concat joins the calibration batch with a constant or a slice that has only one sample",
        advice="`apply` writes a graph that works for any batch size",
        locate=lambda _, graph: [n for n in graph.nodes if n.op == "Concat" and any(x.is_constant for x in n.inputs)],
    ),
    diagnosis(
        "no match",
        [
            r"Not match tensor (?P<name>.{1,300}?) :out\d",
            r"Try match (?:layer:)? (?P<name>(?:(?!Trymatch).){1,300}?) :out\d+ failed",
        ],
        [
            "W Not match tensor Reshape_291:out0",
            "E Try match Reshape_291:out0 failed, catch exception!",
            "E Try match layer: Slice_Slice_4399:out0 failed!",
        ],
        "the importer does not know this operator or this form of it, such as one with a computed shape or a step",
        advice=WRITE_A_RULE,
        source=f"{GUIDE}, chapter 5",
    ),
    diagnosis(
        "unknown operator",
        [r"Un Specify (?P<op>\w+?) smart processor .{0,900}? has no attribute .shape"],
        ["W Un Specify Attention smart processor ... AttributeError: 'NoneType' object has no attribute 'shape'"],
        "the importer does not know the operator {op}",
        advice=WRITE_A_RULE,
        status="no_kernel",
    ),
    diagnosis(
        "recurrent layer",
        [r"KeyError: <acuitylib .{0,80}? graph_item"],
        ["KeyError: <acuitylib.onnx_ir.scanner.graph_scanner.graph_item object at 0x7f3bdfa3e320>"],
        "the importer fails on an LSTM, GRU or RNN whose last states are not named as outputs",
        locate=_recurrent,
    ),
    diagnosis(
        "unsupported form, Acuity",
        [r"^.* AcuityError: \( \\? ['\"] (?P<what>.{1,300})"],
        ["AcuityError: ('Not support mode=linear now.', None)"],
        lambda facts: f"Acuity refuses a node: {facts['line'].partition('AcuityError: (')[2].partition(', None)')[0]}",
        advice=WRITE_A_RULE,
        status="crash",
        is_vague=True,
    ),
    diagnosis(
        "import",
        [
            r"Try match (?P<name>(?:(?!Trymatch).){1,300}?) :out\d+ (?:(?!Trymatch|Buildcasecomplete).){0,3000}? (?:Key|Index|Type|Value|Attribute)Error"
        ],
        ["I Try match Conv_2:out0 ... KeyError: 'dilations'"],
        "the importer crashed on a node, most often over an attribute or an input that is left at its default",
        is_vague=True,
    ),
    diagnosis(
        "output shape",
        [r"Calc node (?P<op>\w+) : (?P<name>.{1,300}?) output shape fail"],
        ["E Calc node Conv : /model.0/conv/Conv output shape fail"],
        "the importer cannot work out the shape of a {op}; the exception after this line may say why",
        is_vague=True,
        source="rockchip-linux/rknn-toolkit#464",
    ),
    diagnosis(
        "name for TensorFlow",
        [r"is not a valid scope name"],
        ["ValueError: '_plus0_17' is not a valid scope name"],
        "the importer hands a layer's name to TensorFlow, which refuses it, as it does one that starts with an underscore",
        advice="rename the layer: start with a letter, and use only letters, digits and underscores",
        source=f"{GUIDE}, chapter 5",
    ),
    diagnosis(
        "networkx too new",
        [r"MultiDiGraph .? object has no attribute .? node"],
        ["AttributeError: 'MultiDiGraph' object has no attribute 'node'"],
        "the installed networkx is newer than the toolkit can use",
        "",
        "pip install networkx==1.11",
        source=f"{GUIDE}, chapter 5",
    ),
    diagnosis(
        "no packed graph",
        [r"has no attribute .nbg_graph_file_path"],
        ["AttributeError: 'CaseGenerator' object has no attribute 'nbg_graph_file_path'"],
        "the toolkit could not compile the program that packs the model",
        "",
        "install gcc, and use only letters, digits and underscores in the model's file name",
        source=f"{GUIDE}, chapter 8",
    ),
    diagnosis(
        "galcore of another release",
        [r"HAL (?:user | kernel) version:? \d", r"Create tensor fail"],
        ["[     1] HAL user version: 6.4.6.345497", "E [Init:194]Create tensor fail!"],
        "the board's NPU libraries and its kernel driver, galcore, are most likely of different releases",
        "",
        "install both from one release of the board's SDK; `dmesg | grep -i galcore` shows the driver's",
        source="VeriSilicon/TIM-VX#679 and #707, OAID/Tengine#1374",
    ),
    diagnosis(
        "graph not verified",
        [r"vsi_nn_VerifyGraph return with ret = -", r"Graph verify failed"],
        ["E [vsi_nn_VerifyGraph:795]vsi_nn_VerifyGraph return with ret = -1", "Graph verify failed: -1"],
        "the board's driver refuses the graph: it lacks a layer's form, or cannot compile a kernel for it",
        "rkpatch check {model} --target {target}",
        "set VIVANTE_SDK_DIR to the SDK's folder on the board, and VSI_NN_LOG_LEVEL=5 for a longer log",
        is_vague=True,
        source="VeriSilicon/TIM-VX#24 and #167",
    ),
    diagnosis(
        "type on the board",
        [r"Inputs/Outputs data type not support"],
        ["[op_check:185]Inputs/Outputs data type not support:  INT16,  INT32"],
        "the board's driver has no kernel for a layer with these element types",
        advice="quantize to uint8, or cut the model before that layer with --outputs",
        source="rockchip-linux/rknn-toolkit#394",
    ),
]
