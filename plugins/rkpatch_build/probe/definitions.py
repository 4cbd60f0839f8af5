"""How a probe is written."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import onnx

import rkpatch
from rkpatch.testing import make_model

MAP = "float[1,16,8,8]"


@dataclass(frozen=True)
class Example:
    body: str
    opset: int
    low: float
    tensors: dict[str, Any]

    def graph(self) -> rkpatch.Graph:
        inputs = {name: kind for name, kind in self.tensors.items() if isinstance(kind, str)}
        weights = {name: value for name, value in self.tensors.items() if name not in inputs}
        body = self.body if re.match(r"[\w, ]+ = ", self.body) else f"y = {self.body}"
        outputs = dict.fromkeys(re.findall(r"\by\d?\b", body))
        text = (
            f"({', '.join(f'{kind} {name}' for name, kind in inputs.items())}) => ({', '.join(outputs)}) {{ {body} }}"
        )
        model = make_model(text, self.opset, **weights)
        model.ir_version = max(4, onnx.helper.find_min_ir_version_for(list(model.opset_import), ignore_unknown=True))
        graph = rkpatch.load(model)
        for node in graph.nodes:
            rkpatch.infer(node)
        return graph


def example(body: str, /, opset: int = 19, low: float = -1.0, x: Any = MAP, **tensors: Any) -> Example:
    """A graph in ONNX's text format: one call, or several statements whose outputs are y, y1, y2, ...

    A keyword with a type, such as "float[1,8]", is an input, and `x` is one by default. Any other is a weight,
    as `make_model` takes it. Inputs are fed noise from `low` to 1.
    """
    return Example(body, opset, low, {"x": x, **tensors})


@dataclass(frozen=True)
class Probe:
    op: str
    examples: tuple[Example, ...]  # the worst verdict counts
    when: str | None = None
    form: str = ""
    is_always_tried: bool = False
    counts_transposes: bool = False  # whether those that the compiler adds, and leaves to the CPU, are the form's fault


def operator(op: str, *examples: Example) -> Probe:
    """A probe of an operator's simplest form, which must meet none of its forms' conditions."""
    return Probe(op, examples)


def form(op: str, when: str, words: str, *examples: Example, always_tried: bool = False) -> Probe:
    """A probe of the form that meets a condition. `words` finish "Conv ...": "with a stride above 7".

    Where the plain form does not run at all, only `always_tried` forms are tried.
    """
    return Probe(op, examples, when, words, always_tried)
