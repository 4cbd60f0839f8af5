"""Errors while the toolkit is installed or imported."""

from __future__ import annotations

from rkpatch_build import Diagnosis
from rkpatch_rknn.diagnoses.common import (
    AIR,
    GUIDE1,
    GUIDE2,
    OLD,
    SEEN,
    V1,
    ZOO,
)

INSTALL = "rkpatch toolchain install rknn2"  # a command

INSTALLING = [
    Diagnosis(
        "onnx too new",
        [r"module ['\"] onnx ['\"] has no attribute ['\"] mapping", r"No module named ['\"] onnx\.mapping"],
        ["AttributeError: module 'onnx' has no attribute 'mapping'"],
        "the toolkit needs onnx.mapping, which onnx 1.19 removed; the model is not at fault",
        INSTALL,
        "or, in the environment that converts the model: pip install onnx==1.18.0 onnxruntime==1.18.0",
        source=f"{ZOO}#388, {AIR}#477",
    ),
    Diagnosis(
        "setuptools too new",
        [r"No module named ['\"] pkg_resources"],
        ["ModuleNotFoundError: No module named 'pkg_resources'"],
        "the toolkit imports pkg_resources, and setuptools is missing or too new to have it",
        INSTALL,
        "or, in your own environment: pip install 'setuptools<81'",
        source=f"{AIR}#451; {SEEN}",
    ),
    Diagnosis(
        "toolkit not installed",
        [r"No module named ['\"] rknn (?:lite | \.api)? ['\"]"],
        ["ModuleNotFoundError: No module named 'rknn'", "ModuleNotFoundError: No module named 'rknnlite'"],
        "this Python does not have the vendor's package that the script imports",
        INSTALL,
        "`rknn` comes with rknn-toolkit2, which converts; `rknnlite` comes with rknn-toolkit-lite2, which runs models on a board",
        source=f"{ZOO}#40, {V1}#311",
    ),
    Diagnosis(
        "wheel for another platform",
        [r"is not a supported wheel on this platform"],
        ["ERROR: rknn_toolkit2-1.6.0+81f21f4d-cp39-cp39-linux_x86_64.whl is not a supported wheel on this platform."],
        "the wheel is for another processor or another version of Python",
        INSTALL,
        "in the wheel's name, cp310 means Python 3.10, x86_64 a PC, and aarch64 a board",
        source=f"{OLD}#305, {AIR}#191; {GUIDE2}, 3.5",
    ),
    Diagnosis(
        "wheel with a bad version",
        [r"Invalid requirement: ['\"] rknn.toolkit"],
        [
            "ERROR: Invalid requirement: 'rknn-toolkit2==1.4.0-22dcfef4': Expected end or semicolon (after version specifier)"
        ],
        "a new pip refuses the version number of this old toolkit",
        INSTALL,
        "if you need that release, install it with an older pip, such as 20.2.2",
        source=f"{OLD}#335, {AIR}#164",
    ),
    Diagnosis(
        "requirement not found",
        [r"No matching distribution found for (?:tf.estimator | tensorflow | onnx | torch | rknn | bfloat16)"],
        [
            "ERROR: No matching distribution found for tensorflow==2.6.2",
            "ERROR: No matching distribution found for tf-estimator-nightly==2.8.0.dev2021122109",
        ],
        "pip finds no such release for this Python and processor, and the toolkit asks for exactly that one",
        INSTALL,
        "or install the other packages yourself, and then the toolkit's wheel with --no-deps",
        source=f"{OLD}#165 and #275; {GUIDE2}, 3.1",
    ),
    Diagnosis(
        "no libGL",
        [r"libGL\.so\.1: cannot open"],
        ["ImportError: libGL.so.1: cannot open shared object file: No such file or directory"],
        "the toolkit imports OpenCV, whose usual build needs a desktop's libGL",
        INSTALL,
        "or install your system's libgl1, or opencv-python-headless in the place of opencv-python",
        source=f"{OLD}#331",
    ),
    Diagnosis(
        "system too old",
        [r"version ['\"] GLIBC (?:XX)? _[\d.]+ ['\"] not found"],
        ["ImportError: /lib/x86_64-linux-gnu/libm.so.6: version `GLIBC_2.29' not found"],
        "the system's C library is older than the one that the program was built for",
        "",
        "use a newer system or container, such as Ubuntu 20.04 for the toolkit; do not replace the C library by hand",
        source=f"{OLD}#169",
    ),
    Diagnosis(
        "logging levels",
        [r"Unknown level: ['\"] (?:DEBUG | INFO | WARNING | ERROR)"],
        ["ValueError: Unknown level: 'WARNING'"],
        "Python's logging no longer knows its own levels, which users see once the vendor's package is imported",
        "",
        "import torch, rospy or whatever fails, and set up its logging, before you import rknn or rknnlite",
        source=f"{OLD}#270, {V1}#464",
    ),
    Diagnosis(
        "mixed environment",
        [r"ndefined symbol: PyFPE_jbuf"],
        ["undefined symbol: PyFPE_jbuf"],
        "the Python environment mixes packages from two places, such as two copies of NumPy",
        "",
        "install the toolkit into a new environment",
        source=f"{GUIDE1}, chapter 3",
    ),
]
