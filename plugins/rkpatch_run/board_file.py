"""Join the portable code into the one Python file of a board's folder."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterable
from types import ModuleType

from rkpatch_run.portable import board, runner

HEADER = '''"""Run the model in this folder on the board's NPU, with the inputs and outputs of the original ONNX model.

    python session.py                   tests the board

    from session import Session
    outputs = Session().run({"name": array})

rkpatch wrote this file. It needs NumPy and rknn-toolkit-lite2, and onnxruntime for a model with parts for the host.
"""

from __future__ import annotations

import functools
import json
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
'''


def source(model: str, steps: Iterable[runner.Step]) -> str:
    """`model` is the name of the file to load."""
    kinds = dict.fromkeys(map(type, steps))
    main = _after_imports(board).replace(f'MODEL = "{board.MODEL}"', f"MODEL = {model!a}", 1)
    pieces = [HEADER, _after_imports(runner), *map(inspect.getsource, kinds), main]
    return "\n\n\n".join(piece.strip("\n") for piece in pieces) + "\n"


def _after_imports(module: ModuleType) -> str:
    text = inspect.getsource(module)
    imports = [item for item in ast.parse(text).body if isinstance(item, (ast.Import, ast.ImportFrom))]
    return "\n".join(text.split("\n")[imports[-1].end_lineno :])
