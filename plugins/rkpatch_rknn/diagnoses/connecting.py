"""Errors while the toolkit on a PC reaches a board, through adb and rknn_server."""

from __future__ import annotations

from rkpatch_build import Diagnosis
from rkpatch_rknn.diagnoses.common import (
    AIR,
    GUIDE1,
    GUIDE2,
    OLD,
    V1,
    ZOO,
)

PROXY = f"doc/rknn_server_proxy.md in {AIR}"

CONNECTING = [
    Diagnosis(
        "no board",
        [r"Connect to Device (?:\( [^)]{0,60} \))? Failure", r"no devices/emulators found", r"no permissions \( user"],
        [
            "E init_runtime: Connect to Device Failure (-1), Please check the USB connection!",
            "error: no devices/emulators found",
            "no permissions (user me is not in the plugdev group)",
        ],
        "the script names a `target`, so the toolkit looks for a board through adb, and reaches none",
        "",
        "check that `adb devices` lists the board, that your user may open it, and that its rknn_server runs; "
        "for the simulator, call init_runtime without `target`",
        source=f"{GUIDE2}, 9.3; {GUIDE1}, chapter 8; {V1}#171, {ZOO}#120",
    ),
    Diagnosis(
        "no rknn_server",
        [
            r"server connect fail",
            r"The rknn_server on the \w{0,12}? device is abnormal",
            r"rknn_init, driver open fail",
        ],
        [
            "E RKNNAPI: rknn_init,  server connect fail!  ret = -9(ERROR_PIPE)!",
            "E init_runtime: The rknn_server on the concected device is abnormal, please start the rknn_server on the device",
            "E RKNNAPI: rknn_init,  driver open fail!  ret = -9(ERROR_PIPE)!",
        ],
        "the toolkit gets no answer from rknn_server on the board",
        "",
        "copy the rknn_server of the toolkit's release to the board, and start it. If it runs, check that the board's adbd "
        "listens on port 5037, which some Debian images do not. A script on the board itself needs no server: use RKNNLite",
        source=f"{PROXY}; {OLD}#11 and #91; {GUIDE1}, chapter 8",
    ),
    Diagnosis(
        "rknn_server of another release",
        [r"msg_ioctl_ack fail"],
        ["E RKNNAPI: rknn_init,  msg_ioctl_ack fail, data_len = 104985, expect 103961!"],
        "the toolkit and the board's rknn_server are of different releases",
        "",
        "copy rknn_server and librknnrt.so from the toolkit's release to the board, and restart the server",
        source=f"{OLD}#75; {PROXY}",
    ),
]
