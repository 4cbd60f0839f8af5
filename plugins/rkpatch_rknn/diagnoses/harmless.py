"""Lines that look like errors, and are none."""

from __future__ import annotations

from functools import partial

from rkpatch_build import Diagnosis
from rkpatch_rknn.diagnoses.common import (
    AIR,
    GUIDE2,
    OLD,
    SEEN,
)

harmless = partial(Diagnosis, command="", status="harmless")

HARMLESS_IN_CONVERSION = [
    harmless(
        "op target",
        [r"Unk n? own op target"],
        ["E RKNN: [00:25:04.308] Unkown op target: 0"],
        "this line is harmless: the compiler prints it for ordinary layers that run on the CPU",
        advice="ignore it; `rkpatch check` lists the layers on the CPU, and those that a board cannot run",
        source=f"{AIR}#559; {SEEN}",
    ),
    harmless(
        "types changed",
        [r"The default (?:in|out)put dtype of"],
        [
            "W build: The default input dtype of 'images' is changed from 'float32' to 'int8' in rknn model for performance!"
        ],
        "this line is harmless: a quantized model's inputs and outputs are integers",
        advice="the runtime converts them, if the program names its input's type and sets want_float; with zero-copy calls, convert them yourself",
        source=f"{GUIDE2}, 4.9; {SEEN}",
    ),
    harmless(
        "no normalisation",
        [r"The config\.(?:mean|std)_values is None"],
        [
            "W load_onnx: The config.mean_values is None, zeros will be set for input 0!",
            "W load_onnx: The config.std_values is None, ones will be set for input 0!",
        ],
        "this line is harmless: the model gets this input as it is fed",
        advice="give a mean and a deviation only if you feed raw pixels to a model that wants them normalised",
        source=f"{GUIDE2}, 7.8; {SEEN}",
    ),
    harmless(
        "opset hint",
        [r"It is recommended onnx opset", r"Model converted from pytorch, ['\"] opset_version"],
        [
            "W load_onnx: It is recommended onnx opset 19, but your onnx model opset is 12!",
            "W load_onnx: Model converted from pytorch, 'opset_version' should be set 19 in torch.onnx.export for successful convert!",
        ],
        "this line is harmless: the toolkit reads lower opsets too",
        advice="ignore it",
        source=f"the logs in {OLD}#324",
    ),
    harmless(
        "script hint",
        [
            r"If you don.t need to crop the model",
            r"The ['\"] data_format ['\"] is not set",
            r"is ignored because do_quantization",
        ],
        [
            "W load_onnx: If you don't need to crop the model, don't set 'inputs'/'input_size_list'/'outputs'!",
            "W inference: The 'data_format' is not set, and its default value is 'nhwc'!",
            "W build: The dataset='dataset.txt' is ignored because do_quantization = False!",
        ],
        "this line is harmless: the toolkit only says how it reads the script's arguments",
        advice="ignore it, if that is what you meant",
        source=f"the logs in {OLD}#324; {SEEN}",
    ),
    harmless(
        "mask made finite",
        [r"the value smaller than -3e\+38"],
        ["W build: For tensor ['/mask'], the value smaller than -3e+38 has been corrected to -10000."],
        "this line is harmless for an attention mask: the toolkit puts 10000 in the place of an infinite constant",
        advice="if the constant is no mask, and its size matters, set optimization_level=2",
        source=SEEN,
    ),
    harmless(
        "pkg_resources warning",
        [r"pkg_resources is deprecated as an API"],
        ["UserWarning: pkg_resources is deprecated as an API."],
        "this line is harmless: the toolkit uses an old part of setuptools",
        advice="keep setuptools below version 81",
        source=f"{AIR}#451",
    ),
    harmless(
        "one core",
        [r"using \d Core fallback to single core mode"],
        [
            "W RKNN: [13:48:42.615] Failed to config layer: 'Conv:/dfl/conv/Conv' using 3Core fallback to single core mode,"
        ],
        "this line is harmless: the compiler cannot share this layer among the NPU's cores, so one core runs it",
        advice="ignore it",
        source=f"the logs in {AIR}#163",
    ),
    harmless(
        "compiler's note",
        [
            r"Logic is Dangerous, Will Force layout",
            r"need param(?:e)?ter qtype, type is set to",
            r"DatainEntries overflow, need to tiling more",
            r"dataconvert type -1 is unsupport",
            r"Encountered First Conv unsupported subgraph",
        ],
        [
            "W RKNN: [10:59:01.112] LayoutMatchManager: recursion_depth=3, Logic is Dangerous, Will Force layout to native.",
            "W RKNN: [10:59:01.112] Warning: Tensor /attn/const need parameter qtype, type is set to float16 by default!",
            "D RKNN: [18:20:16.483] DatainEntries overflow, need to tiling more, datain_entries: 2811, limitation: 2048",
            "E RKNN: [11:39:20.708] dataconvert type -1 is unsupport in current!",
            "E RKNN: [10:59:01.112] Encountered First Conv unsupported subgraph: exSoftmaxMask:Softmax",
        ],
        "this line is harmless as far as is known: the compiler goes on, and writes a file",
        advice="the vendor does not explain it; if the board's results are wrong, compare them with the simulator's",
        source=f"{SEEN}; the logs in {AIR}#13",
    ),
]

HARMLESS_ON_THE_BOARD = [
    harmless(
        "static shapes",
        [r"Query dynamic range failed", r"query RKNN_QUERY_INPUT_DYNAMIC_RANGE error"],
        [
            "W Query dynamic range failed. Ret code: RKNN_ERR_MODEL_INVALID. (If it is a static shape RKNN model, please ignore the above warning message.)",
            "W RKNN: [20:13:42.999] query RKNN_QUERY_INPUT_DYNAMIC_RANGE error, rknn model is static shape type, please export rknn with dynamic_shapes",
        ],
        "this line is harmless: RKNNLite asks every model for its dynamic shapes, and this one has fixed ones",
        advice="ignore it",
        source=f"the message itself; the logs in {AIR}#448",
    ),
    harmless(
        "layout changed",
        [r"need NHWC data format, but NCHW set"],
        [
            "W The input[0] need NHWC data format, but NCHW set, the data format and data buffer will be changed to NHWC."
        ],
        "this line is harmless: RKNNLite transposes the input for you",
        advice="feed NHWC to save that time",
        source=f"the logs in {AIR}#448",
    ),
    harmless(
        "output with a stride",
        [r"size_with_stride larger than model origin size"],
        [
            "W RKNN: [22:06:38.699] Output(285): size_with_stride larger than model origin size, if need run OutputOperator in NPU, please call rknn_create_memory using size_with_stride."
        ],
        "this line is harmless: the output's buffer has no room for the NPU's padding, so the NPU does not write it directly",
        advice="with zero-copy calls, allocate size_with_stride bytes; else ignore it, or update librknnrt.so",
        source=f"{OLD}#229",
    ),
]
