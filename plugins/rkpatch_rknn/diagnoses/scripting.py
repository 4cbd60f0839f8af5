"""Errors in the calls of a conversion script: their order, settings, dataset and simulator."""

from __future__ import annotations

from rkpatch_build import BUILD, Diagnosis
from rkpatch_rknn.diagnoses.common import (
    AIR,
    GUIDE1,
    GUIDE2,
    SEEN,
    V1,
    ZOO,
)

SCRIPTING = [
    Diagnosis(
        "calls out of order",
        [
            r"Please call rknn\.config first",
            r"RKNN model (?:does not exist | data is None), please load",
            r"[Rr]untime (?:has not been initialized | environment is not init)",
        ],
        [
            "E load_onnx: Please call rknn.config first!",
            "E export_rknn: RKNN model does not exist, please load & build model first!",
            "E RKNN model data is None, please load model first!",
            "E inference: The runtime has not been initialized, please call init_runtime first!",
        ],
        "an earlier call of the script is missing, or failed and was not checked",
        "",
        "call config, load_onnx, build, export_rknn, init_runtime and inference in this order; "
        "stop at the first that does not return 0, and look at its error",
        is_vague=True,
        source=f"{GUIDE2}, 5.9; {V1}#439; {SEEN}",
    ),
    Diagnosis(
        "unknown chip",
        [r"Invalid target_platform", r"['\"] target_platform ['\"] has not been set"],
        ["E config: Invalid target_platform 'rv1126'!", "E config: The 'target_platform' has not been set yet"],
        "the script names no chip, or one that this toolkit does not serve",
        "rkpatch targets",
        "the RK1808, RK3399Pro, RV1109 and RV1126 need rknn-toolkit 1.x; later chips, the RV1126B too, need rknn-toolkit2",
        source=f"{GUIDE2}, 4.11; {SEEN}",
    ),
    Diagnosis(
        "unknown setting",
        [r"Invalid quantized_dtype", r"Valid input is \[ ['\"] mean_values", r"is not support! Maybe you mean"],
        [
            "ValueError: Invalid quantized_dtype 'float16', expect in ['w8a8', 'w8a16', 'w16a16i', 'w16a16i_dfp', 'w4a16']!",
            "'reorder_channel' is not support! Maybe you mean 'remove_reshape'?",
        ],
        "the script gives rknn.config a setting that this release does not have, most often one of an older toolkit",
        BUILD,
        "in your own script, drop it or choose from the list in the message; for float16, pass do_quantization=False to build",
        source=f"{GUIDE2}, 7.7; basicallysource/sorter-v2#240; {SEEN}",
    ),
    Diagnosis(
        "unknown tensor",
        [r"The ['\"] (?P<tensor>.{1,200}?) ['\"] in (?:in|out)puts= \[ .{0,900}? \] is invalid"],
        ["E load_onnx: The '378' in outputs=['378', '439', '500'] is invalid!"],
        "the script cuts the model at the tensor {tensor}, and this model has none of that name",
        "",
        "the names are most often those of a demo's model: leave out `inputs` and `outputs` in load_onnx, or give your own model's",
        source=f"{GUIDE2}, 5.5.4; {SEEN}",
    ),
    Diagnosis(
        "no dataset",
        [r"dataset file need be provided"],
        ["E build: If set do_quantization = True or auto_hybrid = True, dataset file need be provided."],
        "the toolkit quantizes by default, and has no samples to do so",
        BUILD,
        "for float16, pass do_quantization=False to build",
        source=SEEN,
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
        is_general=True,
        source=f"{GUIDE1}, chapter 6; {AIR}#172; {SEEN}",
    ),
    Diagnosis(
        "mean and std",
        [r"The len of (?:mean|std)_values .{0,200}? expect (?P<channels>\d+)"],
        ["E load_onnx: The len of mean_values ([0, 0, 0]) for input 0 is wrong, expect 224!"],
        "the toolkit takes the input's second axis, of {channels}, for its channels, and the means are not that many",
        BUILD,
        "rkpatch also takes a model whose channels come last",
        source=f"{GUIDE2}, 7.8",
    ),
    Diagnosis(
        "chip without float16",
        [r"not support do_quantization = False"],
        ["E build: Current target_platform(rv1106) not support do_quantization = False!"],
        "this chip runs only quantized models",
        BUILD,
        "quantizing needs a few typical samples",
        {"": "rv1106"},
        source=f"ultralytics/ultralytics#24384; {SEEN}",
    ),
    Diagnosis(
        "layer without scales",
        [r"The \w+\('(?P<node>.*?)'\) not supported 'float16' dtype"],
        ["E build: The Conv('Conv_1') not supported 'float16' dtype at rv1103/rv1106!"],
        "the model comes quantized only in part, and this chip has no float16 for the rest",
        BUILD,
        "quantize every layer, or build the float model",
        {"": "rv1106"},
        source=SEEN,
    ),
    Diagnosis(
        "file in the simulator",
        [r"not support inference on the simulator", r"The ['\"] target ['\"] is None, but your config"],
        [
            "E init_runtime: RKNN model that loaded by 'load_rknn' not support inference on the simulator, please set 'target' first!",
            "E init_runtime: The 'target' is None, but your config.target_platform is 'rk3588'!",
        ],
        "the simulator runs only a model that the same script has built, and no .rknn file",
        "",
        "call load_onnx and build before init_runtime, or pass `target` to run on a board; `rkpatch build` checks each file in the simulator",
        source=f"{ZOO}#69; {SEEN}",
    ),
    Diagnosis(
        "array for the simulator",
        [r"input \( ndarray \) shape \( [\d,]* \) is wrong, expect .n"],
        ["E inference: The input(ndarray) shape (1, 3, 640, 640) is wrong, expect 'nhwc' like (1, 640, 640, 3)!"],
        "the array that the script feeds has another layout or size than `inference` expects, which is NHWC by default",
        "",
        "feed the shape that the message names, or pass data_format='nchw' if the channels come first",
        source=SEEN,
    ),
]
