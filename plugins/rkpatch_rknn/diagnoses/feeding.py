"""Errors in how a program on the board passes inputs and takes outputs. The model is not at fault."""

from __future__ import annotations

from rkpatch_build import BUILD, Diagnosis
from rkpatch_rknn.diagnoses.common import (
    AIR,
    GUIDE2,
    OLD,
    RKNPU2,
)

BUNDLE = "`rkpatch bundle` writes a program that does so"

FEEDING = [
    Diagnosis(
        "input layout",
        [r"unsupported src layout for normalize", r"rknn_inputs_set, normalize error"],
        [
            "E RKNN: [16:25:20.316] Meet unsupported src layout for normalize: NCHW, only support NHWC src layout!",
            "E RKNN: [16:25:20.317] rknn_inputs_set, normalize error(-1) index=0",
        ],
        "the program passes its input as NCHW, and the runtime takes only NHWC; the model is not at fault",
        "",
        f"pass the data with its channels last, and set fmt to RKNN_TENSOR_NHWC, whatever layout the ONNX model has; {BUNDLE}",
        source=f"{AIR}#258, {OLD}#319",
    ),
    Diagnosis(
        "zero-copy only",
        [r"context config invalid"],
        ["E RKNN: [09:01:02.003] rknn_inputs_set, context config invalid!"],
        "the program calls rknn_inputs_set, and the runtime of the RV1103 and RV1106 has only the zero-copy calls",
        "",
        f"use rknn_create_mem and rknn_set_io_mem for the inputs and outputs; {BUNDLE}",
        {"": "rv1106"},
        source=f"{AIR}#335; Rockchip's API reference for the runtime 2.3.2, table 4-1",
    ),
    Diagnosis(
        "input size",
        [r"param input size \( \d+ \) < model input size"],
        ["E RKNN: rknn_inputs_set, param input size(1228800) < model input size(4915200)"],
        "the program's input has fewer bytes than the model's shape needs in the type that the program names",
        "",
        "if it is four times too small, `type` is still float32, the default: set RKNN_TENSOR_UINT8. Else resize the picture to the model's size",
        source=f"{RKNPU2}#9, {AIR}#558",
    ),
    Diagnosis(
        "input rank",
        [r"need \d dims input, but", r"only support input n_dims == 4"],
        [
            "Exception: The input[0] need 4dims input, but 3dims input buffer feed.",
            "E RKNN: [12:17:25.781] only support input n_dims == 4 when batch_size > 1",
        ],
        "the runtime wants an input with another number of axes; most often the batch's axis is missing",
        "",
        "feed np.expand_dims(picture, 0); a model that is built with rknn_batch_size above 1 needs inputs with four axes",
        source=f"leafqycc/rknn-multi-threaded#14, {AIR}#82; {GUIDE2}, 9.8",
    ),
    Diagnosis(
        "input shape not listed",
        [r"rknn_set_input_shapes error", r"Set input shape failed"],
        [
            "E RKNN: [03:51:51.071] rknn_set_input_shapes error, input name = input supported input shapes are as follows:"
        ],
        "the program feeds a shape that is not among those that the file was built for",
        "",
        "feed one of the shapes that the log lists, and mind that it lists them as NHWC",
        source="marty1885/rknn-superresolution#3",
    ),
    Diagnosis(
        "input of another type",
        [r"tensor type must be:", r"rknn_pack error, Unsupported input type", r"Set input failed! only support uint8"],
        [
            "E RKNN: rknn_set_io_mem, input(x) tensor type must be: INT16, but is: UINT8",
            "E RKNN: rknn_pack error, Unsupported input type 4 pack to output type 4!",
            "E RKNNAPI: Set input failed! only support uint8 dtype, please check your inputs of rknn.inference()!",
        ],
        "the runtime of the RV1103 and RV1106 does not convert an input to the model's type, so an int16 input takes no pixels",
        BUILD,
        "`build` lets a picture come in through an int8 layer, also in a model with int16 layers",
        {"": "rv1106"},
        source=f"{AIR}#503 and #520",
    ),
    Diagnosis(
        "data_format as a list",
        [r"KeyError: ['\"] nchw"],
        ["KeyError: 'nchw'"],
        "RKNNLite does not take this data_format, although the toolkit on a PC does",
        "",
        "pass the string data_format='nchw', and not a list; or feed NHWC, which every release takes",
        source=f"{OLD}#344",
    ),
    Diagnosis(
        "output index",
        [r"param output index \( -?\d+ \) is out of range"],
        ["rknn_outputs_get, param output index(127) is out of range(3)"],
        "the program asks for an output that the model does not have; runtimes before 1.6 let that pass",
        "",
        "ask for all outputs: zero the array of rknn_output, and set each one's index",
        source=f"{AIR}#295",
    ),
]
