"""Errors while a board's runtime loads and runs a model."""

from __future__ import annotations

from rkpatch_build import APPLY, NORMALIZED, Diagnosis
from rkpatch_rknn.diagnoses.common import (
    AIR,
    BOARD,
    FOR_THIS_CHIP,
    GUIDE1,
    GUIDE2,
    NEW_RUNTIME,
    OLD,
    V1,
    ZOO,
)

RUNNING = [
    Diagnosis(
        "failed to submit",
        [
            r"failed to submit !? , op id: \d+, op name: (?P<op>\w+) : (?P<name>[^,]{1,300}) ,",
            r"failed to submit (?: ! | , op id)",
            r"RKNPU: (?:job timeout | soft reset | failed to wait job)",
        ],
        [
            "E RKNN: [10:12:36.185] failed to submit!, op id: 51, op name: Conv:/encoder/conv/Conv, flags: 0x5, task start: 0",
            "RKNPU: job timeout",
        ],
        "the board's NPU did not finish a job: its driver or runtime does not suit the file, the program misuses it, "
        "or the compiler made a layer that the NPU cannot run",
        "rkpatch build {model} --target {target} -o model.rknn" + NORMALIZED,
        "run the vendor's demo first: if that fails too, update the kernel's NPU driver and librknnrt.so. "
        "Use each context from one thread, and do not treat a float model's buffers as int8. "
        "If one layer always fails, build with another --toolkit-version, or cut the model before it with --outputs",
        BOARD,
        source=f"{AIR}#38, #275, #378 and #531, {OLD}#320",
    ),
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
        source=f"{AIR}#482 and #485, immich-app/immich#17098",
    ),
    Diagnosis(
        "CPU kernel for this type",
        [
            r"Op type: (?P<op>\w+), name: \w+: (?P<name>.{1,300}?), fallback cpu failed",
            r"Meet unsupported (?:input | output) \w{0,12}? dtype for",
            r"(?:Div | ElementwiseLogical) : unsupported (?:output)? type",
        ],
        [
            "E RKNN: [17:36:20.569] Op type:Not, name: Not:/Not, fallback cpu failed. please try updating",
            "E RKNN: [14:47:19.564] Meet unsupported output dtype for all Cast nodes",
            "ElementwiseLogical: unsupported output type:3",
        ],
        "a layer runs on the CPU, and the board's runtime has no kernel for its element type or form",
        advice="first give the board the librknnrt.so of the toolkit's release; if the layer still fails, "
        "list it under no_kernel in a profile of your own (docs/targets.md)",
        targets=BOARD,
        status="no_kernel",
        source=f"{ZOO}#288, {OLD}#123, #134 and #269",
    ),
    Diagnosis(
        "CPU fallback failed",
        [r"rknn fallback cpu failed"],
        ["E RKNN: rknn fallback cpu failed"],
        "a layer fell back to the CPU, and the board's runtime has no kernel for it; the line before names it",
        advice="the small runtime of the RV1103 and RV1106 has few CPU operators; `rkpatch check` lists the layers that need others",
        targets={"": "rv1106"},
        status="no_kernel",
        is_vague=True,
        source=f"{AIR}#145 and #482",
    ),
    Diagnosis(
        "index out of range",
        [r"Out of range value in index tensor"],
        ["GatherElements op: Out of range value in index tensor"],
        "a layer on the board got an index outside its table, so an input or an earlier layer, such as a TopK, gave wrong values",
        APPLY + " --split",
        "check the ids that you feed; else cut the model before its TopK with --outputs, and do the rest on the host",
        source=f"{AIR}#429",
    ),
    Diagnosis(
        "old runtime",
        [r"Invalid RKNN model version"],
        ["E RKNN: Invalid RKNN model version 6"],
        "the board's runtime is older than the toolkit that wrote the file",
        "",
        NEW_RUNTIME,
        source=f"{AIR}#281, {OLD}#316, ultralytics/ultralytics#18928",
    ),
    Diagnosis(
        "runtime of another release",
        [r"not match with rknn runtime version"],
        ["W RKNN: [09:01:02.003] RKNN Model version: 2.5.0 not match with rknn runtime version: 1.6.0"],
        "the board's runtime is of another release than the toolkit; the model may run, but an older runtime lacks some kernels",
        "",
        f"{NEW_RUNTIME}; or build for the board's release, with --toolkit-version",
        status="wrong",
        source=f"users' public logs; {GUIDE2}, 9.6",
    ),
    Diagnosis(
        "old driver",
        [r"recommend to upgrade the driver", r"rknpu driver version is too low"],
        [
            "W RKNN: [15:33:35.279] Current driver version: 0.8.2, recommend to upgrade the driver to the new version: >= 0.8.8",
            "Warning: Your rknpu driver version is too low, please upgrade to 0.9.7",
        ],
        "the kernel's NPU driver is older than the runtime asks for; the model may still run",
        "",
        "if runs fail or give wrong values, flash a newer firmware from the board's maker, since the driver is a part of the kernel",
        status="wrong",
        source=f"{OLD}#271; the FAQ of {ZOO}, 1.1",
    ),
    Diagnosis(
        "driver of another release",
        [r"Mismatch driver version", r"RKNN_ERR_(?:DEVICE_UNMATCH | INCOMPATILE)"],
        ["Exception: RKNN init failed. error code: RKNN_ERR_DEVICE_UNMATCH"],
        "the board's NPU driver does not suit the runtime or the file",
        "",
        "flash a newer firmware from the board's maker, or use the toolkit and runtime of the firmware's time",
        source=f"Rockchip's API reference for the runtime 2.3.2, error codes; the FAQ of {ZOO}, 1.1",
    ),
    Diagnosis(
        "other chip",
        [
            r"does not match the RKNPU hardware | (?:but | while) current platform is",
            r"RKNN_ERR_TARGET_PLATFORM_UNMATCH",
        ],
        [
            "E RKNN: The rknn model does not match the RKNPU hardware version!",
            "rknn model target platform[0] is RK1808, while current platform is RK1109",
        ],
        "the file was built for another chip",
        FOR_THIS_CHIP,
        "name the board's own chip; `rkpatch targets` lists them",
        source=f"{V1}#133; {GUIDE2}, 4.2",
    ),
    Diagnosis(
        "damaged file",
        [r"invalid RKNN_MAGIC | Invalid RKNN f(?:or|ro)mat"],
        ["E RKNN: parseRKNN: invalid RKNN_MAGIC!", "parseRKNN from buffer: Invalid RKNN format!"],
        "the board's file is damaged, or is no .rknn file",
        "",
        "copy it to the board again, and compare the checksums; if they agree, check the chip that it was built for, and the runtime's release",
        source=f"{GUIDE2}, 9.6; {AIR}#233",
    ),
    Diagnosis(
        "no driver",
        [r"failed to open (?:rknpu module | rknn device)"],
        [
            "E RKNN: failed to open rknpu module, need to insmod rknpu dirver!",
            "E RKNN: [16:12:13.845] failed to open rknn device!",
        ],
        "the program cannot open the NPU's driver",
        "",
        "check that the kernel has the rknpu driver, and that your user may open its device; a container needs that device too",
        source=f"{OLD}#244, {AIR}#33",
    ),
    Diagnosis(
        "no runtime",
        [r"Can not find dynamic library on", r"librknn(?:m?rt | _api)\.so: (?:cannot open | invalid ELF)"],
        [
            "Exception: Can not find dynamic library on RK3588!",
            "librknnrt.so: cannot open shared object file: No such file or directory",
            "OSError: /usr/lib/librknnrt.so: invalid ELF header",
        ],
        "the runtime's library is not where the program looks for it, or the file there is no library",
        "",
        "put the librknnrt.so of the toolkit's release into /usr/lib, or into the folder that the message names; "
        "a C program also finds it by LD_LIBRARY_PATH. Download the raw file, and not its web page",
        source=f"{ZOO}#289, {AIR}#33, {OLD}#16 and #350, {V1}#414",
    ),
    Diagnosis(
        "board not recognised",
        [r"Unsupported run platform", r"not supported on the current platform, hw_version"],
        [
            "Exception: Unsupported run platform: Linux aarch64",
            "E RKNN: This shared library is not supported on the current platform, hw_version = -1",
        ],
        "the runtime does not recognise the board, or was asked to reach another board from it",
        "",
        "on the board itself, call RKNNLite's init_runtime without `target`; "
        "a container needs the NPU's device and /proc/device-tree/compatible",
        source=f"{ZOO}#231, {AIR}#33 and #420, invisiofficial/rk-llama.cpp#19",
    ),
    Diagnosis(
        "NPU memory",
        [
            r"failed to (?:allocate (?:handle | fd) | convert (?:handle|fd) \(\d+\)) (?:.{0,60}? Cannot allocate memory)?",
            r"failed to malloc npu memory",
            r"RKNN_ERR_MALLOC_FAIL",
        ],
        [
            "E RKNN: [09:50:25.353] failed to allocate handle, ret: -1, errno: 12, errstr: Cannot allocate memory",
            "E RKNN: [09:40:45.140] failed to malloc npu memory, size: 3085697024, flags: 0x2",
            "E RKNN: failed to allocate fd, ret: -1, errno: 12",
            "Exception: RKNN init failed. error code: RKNN_ERR_MALLOC_FAIL",
        ],
        "the board's driver cannot give the NPU the memory that the model needs",
        "",
        "load fewer or smaller models, or use int8. If `dmesg` says that the NPU's IOMMU is disabled, use a firmware that enables it. "
        "On the RV1103 and RV1106, run RkLunch-stop.sh first. With errno 24, raise `ulimit -n`",
        source=f"{OLD}#44, airockchip/rknn-llm#62; doc/rknn_server_proxy.md in {AIR}",
    ),
]

CODES = "Rockchip's API reference for the runtime 2.3.2, error codes"
LOG_MORE = "run the program with RKNN_LOG_LEVEL=5 on the board, and explain that log"

RETURN_CODES = [
    Diagnosis(
        "model refused",
        [
            r"(?<!Retcode:) RKNN_ERR_MODEL_INVALID",  # the runtime's harmless query for dynamic shapes has it too
            r"rknn_init, (?:load model failed | msg_load_ack fail)",
            r"rknn_init (?:fail! | error) ret=-6",
        ],
        [
            "Exception: RKNN init failed. error code: RKNN_ERR_MODEL_INVALID",
            "E RKNN: [14:34:00.922] rknn_init, load model failed!",
            "E RKNNAPI: rknn_init, msg_load_ack fail, ack = 1(ACK_FAIL), expect 0(ACK_SUCC)!",
            "rknn_init fail! ret=-6",
        ],
        "the board refuses the file: most often it is for another chip, or the runtime or driver is older than the toolkit",
        FOR_THIS_CHIP,
        f"update the board's runtime and firmware; for the reason, {LOG_MORE}",
        is_vague=True,
        source=f"{GUIDE2}, 9.4; {GUIDE1}, chapter 8",
    ),
    Diagnosis(
        "NPU not reached",
        [r"RKNN_ERR_DEVICE_UNAVAILABLE"],
        ["Exception: RKNN init failed. error code: RKNN_ERR_DEVICE_UNAVAILABLE"],
        "the toolkit or the program cannot reach the NPU",
        "",
        "check that `adb devices` lists the board, that `target` and `device_id` name it, "
        "and that its rknn_server runs and is of the toolkit's release",
        is_vague=True,
        source=f"{GUIDE2}, 9.5",
    ),
    Diagnosis(
        "call refused",
        [r"RKNN_ERR_(?:PARAM | INPUT | OUTPUT | CTX)_INVALID", r"rknn_input(?:s)?_set (?:fail! | error) ret=-\d"],
        ["Exception: Set inputs failed. error code: RKNN_ERR_PARAM_INVALID"],
        "the runtime refuses an argument of the program's call, such as an input's size, type or layout",
        "",
        "compare each input and output with what rknn_query says of it; `rkpatch bundle` writes a program that does so",
        is_vague=True,
        source=CODES,
    ),
    Diagnosis(
        "runtime failed",
        [r"RKNN_ERR_(?:FAIL | TIMEOUT | RUNTIME_ABORT)", r"rknn_(?:init | run) (?:fail! | error) ret=-\d"],
        ["Exception: RKNN init failed. error code: RKNN_ERR_FAIL", "rknn_run fail! ret=-1", "rknn_init fail! ret=-1"],
        "a call of the board's runtime failed or timed out, and its return code does not say why",
        "",
        f"the reason is in the lines before, which start with `E RKNN`; if there are none, {LOG_MORE}",
        is_vague=True,
        source=f"{CODES}; {GUIDE2}, 8.6",
    ),
]
