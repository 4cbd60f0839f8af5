"""Pair each output that is fed back with its input."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from rkpatch import Graph, UsageError, Value, suggest

# What exporters and authors put into the names of the two ends. The rest of the names is the same.
ROLES = re.compile(
    r"past_key_values|present|(?<![a-z])(past|prev(ious)?|old|init(ial)?|in(put)?|new|next|updated|final|out(put)?)(?![a-z])"
)
STATE_WORDS = re.compile(r"state|cache|hidden|memory|conv|lstm|gru|rnn|key|value|^[hc]\d*$")
NOT_STATES = re.compile(r"hidden_states?$")  # of a transformer


def pair_states(graph: Graph, given: list[str] | Mapping[str, str]) -> dict[str, str]:
    """The input for each output: as the user says, or else by the usual names."""
    inputs, outputs = ({value.name: value for value in side} for side in (graph.inputs, graph.outputs))
    texts = [f"{y}:{x}" for y, x in given.items()] if isinstance(given, Mapping) else given
    pairs = dict(_named_pair(text, outputs, inputs) for text in texts)
    for y, x in pairs.items():
        if outputs[y].known_dtype != inputs[x].known_dtype or list(pairs.values()).count(x) > 1:
            raise UsageError(
                f"--state cannot feed {outputs[y]!r} to {inputs[x]!r}. Pair one output with one input of its type."
            )
    free = {name: value for name, value in inputs.items() if name not in pairs.values()}
    return dict(_usual_pairs({name: y for name, y in outputs.items() if name not in pairs}, free)) | pairs


def _named_pair(text: str, outputs: Mapping[str, Value], inputs: Mapping[str, Value]) -> tuple[str, str]:
    """A name may hold colons itself."""
    cuts = [(text[: mark.start()], text[mark.end() :]) for mark in re.finditer(":", text)]
    for y, x in cuts:
        if y in outputs and x in inputs:
            return y, x
    if not cuts:
        raise UsageError(f"Cannot read --state {text}. Write OUTPUT:INPUT, as in stateN:state.")
    y, x = next((cut for cut in cuts if cut[0] in outputs), cuts[0])
    name, side, known = (x, "input", inputs) if y in outputs else (y, "output", outputs)
    raise UsageError(f"--state is OUTPUT:INPUT, and the model has no {side} {name}{suggest(name, known)}.")


def _usual_pairs(outputs: Mapping[str, Value], inputs: Mapping[str, Value]) -> Iterator[tuple[str, str]]:
    by_stem = {_stem(name).removesuffix("0") if len(name) == 2 else _stem(name): x for name, x in inputs.items()}
    for name, y in outputs.items():
        stem = _stem(name)
        x = next((by_stem[key] for key in (stem, stem.removesuffix("n")) if key in by_stem), None)
        is_marked = (
            re.match(r"present|new|next", name.lower())
            or STATE_WORDS.search(x.name.lower() if x else "")
            or STATE_WORDS.search(stem)
        )
        if x and x is not y and stem and is_marked and not NOT_STATES.search(x.name) and x.known_dtype == y.known_dtype:
            yield name, x.name


def _stem(name: str) -> str:
    words = re.sub(r"([a-z])([A-Z])", r"\1_\2", name).lower()
    return re.sub(r"[\W_]+", "", ROLES.sub("", words))
