"""What the diagnoses share: their sources, guesses at the chip, and advice."""

from rkpatch_build import NORMALIZED

# Trackers on GitHub, each followed by a thread's number.
AIR = "airockchip/rknn-toolkit2"
ZOO = "airockchip/rknn_model_zoo"
OLD = "rockchip-linux/rknn-toolkit2"
RKNPU2 = "rockchip-linux/rknpu2"
V1 = "rockchip-linux/rknn-toolkit"

GUIDE1 = "Rockchip's Trouble Shooting guide for RKNN Toolkit 1.7.5"
GUIDE2 = "Rockchip's Trouble Shooting guide for RKNN-Toolkit2 1.5.0"
SEEN = "runs of rknn-toolkit2"

TOOLKIT1 = {"": "rk3399pro"}
EITHER = {r"RKNNlib | higher than the checker": "rk3399pro", "": "rk3588"}
BOARD = {r"librknnmrt | unsupport cpu | luckfox": "rv1106", "": "rk3588"}

FOR_THIS_CHIP = "rkpatch build {model} --target CHIP -o model.rknn" + NORMALIZED  # a command
NEW_RUNTIME = "replace librknnrt.so on the board, and any copy beside your program, with that of the toolkit's release"
