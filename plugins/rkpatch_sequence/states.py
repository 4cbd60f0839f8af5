"""Pair each output that is fed back with its input."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from rkpatch import Graph, Options, UsageError, Value, suggest
from rkpatch_shapes import batch_axis

# What exporters and authors put into the names of the two ends. The rest of the names is the same.
ROLES = re.compile(
    r"past_key_values|present|(?<![a-z])(past|prev(ious)?|old|init(ial)?|in(put)?|new|next|updated|final|out(put)?)(?![a-z])"
)
STATE_WORDS = re.compile(r"^past|(?<![a-z])(states?|cache[ds]?|hidden|memory|lstm|gru|rnn|[hc])(?![a-z])")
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
    pairs = dict(_usual_pairs({name: y for name, y in outputs.items() if name not in pairs}, free)) | pairs
    beside = {y: x for x in free for y in (f"new_{x}", f"next_{x}") if y in outputs and x not in pairs.values()}
    return beside | pairs if pairs else {}


def state_shapes(graph: Graph, states: Mapping[str, str], options: Options) -> dict[str, list[int]]:
    """A recurrent layer's state is [layers, batch, size]. Where that batch has no name, nothing else would pin it."""
    given = (shape[batch_axis(x) or 0] for x in graph.inputs if (shape := options.input_shape.get(x.name)))
    if options.max_length or "" in options.input_shape or any(size != 1 for size in given):
        return {}
    shapes = {}
    for x in (x for x in graph.inputs if x.name in states.values()):
        match x.known_shape:
            case (int(layers), None, int(size)):
                shapes[x.name] = [layers, 1, size]
    return shapes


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
        if x and x is not y and _is_named_as_a_state(x.name) and x.known_dtype == y.known_dtype:
            yield name, x.name


def _is_named_as_a_state(name: str) -> bool:
    return bool(STATE_WORDS.search(_words(name))) and not NOT_STATES.search(name)


def _stem(name: str) -> str:
    return re.sub(r"[\W_]+", "", ROLES.sub("", _words(name)))


def _words(name: str) -> str:
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", name).lower()
