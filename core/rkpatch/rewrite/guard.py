"""Call a rule's function, which may be a stranger's, and make sure of what comes back."""

from __future__ import annotations

import contextlib
import signal
import threading
import traceback
from collections.abc import Iterator
from typing import Any

import numpy as np

from rkpatch.errors import Decline, summarize
from rkpatch.ir.graph import Value, upstream
from rkpatch.ir.patterns import Match
from rkpatch.opsets import inference
from rkpatch.rewrite.builder import Builder
from rkpatch.rewrite.rules import Rule

SECONDS = 20  # of processor time that a rule from outside may take for one node


class Faulty(Exception):
    """A rule raised, looped, or made something wrong."""


class Endless(BaseException):
    """A rule did not return. Not an Exception, so that the rule's own handlers let it through."""


def attempt(rule: Rule, match: Match, op: Builder) -> list[Value | None]:
    """The values that a rule offers for the root's outputs. Raises Decline or Faulty, and then leaves nothing."""
    before = [(node, node.op, dict(node.attrs), list(node.inputs)) for node in match.nodes]
    try:
        with op.active():
            with contextlib.nullcontext() if rule.bundled else _time_limit():
                returned = rule(op, match.root, **match.names)
            if any((node.op, node.attrs, node.inputs) != tuple(state) for node, *state in before):
                raise Faulty("it changed the node; a rule only returns new values")
            return _results(returned, match, op)
    except (Decline, Faulty):
        raise
    except inference.InvalidNode as error:
        raise Faulty(f"it builds an invalid node: {error}") from error
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename == rule.function.__code__.co_filename]
        place = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        raise Faulty(f"it raised {summarize(error)}{place}") from error
    finally:
        for node, kind, attrs, inputs in before:
            if (node.op, node.attrs, node.inputs) != (kind, attrs, inputs):
                node.op, node.attrs, node.inputs = kind, attrs, inputs


def _results(returned: Any, match: Match, op: Builder) -> list[Value | None]:
    if returned is None:
        raise Decline  # with no reason: the rule is not meant for this node
    outputs = match.root.outputs
    offered = list(returned) if isinstance(returned, (list, tuple)) else [returned]
    offered += [None] * (len(outputs) - len(offered))
    results: list[Value | None] = []
    for index, (old, new) in enumerate(zip(outputs, offered)):
        if isinstance(new, np.ndarray):
            new = op.constant(new, old.known_dtype)
        if not old.is_used:
            new = None
        elif not isinstance(new, Value):
            raise Faulty(f"it returned {type(new).__name__} for output {index}, not a value")
        elif old.known_dtype is not None and new.known_dtype not in (None, old.known_dtype):
            raise Faulty(f"it gives {new.dtype} for {old.dtype}")
        elif old.is_static and new.is_static and old.shape != new.shape:
            raise Faulty(f"it gives the shape {list(new.shape)} for {list(old.shape)}")
        results.append(new)

    visible = {value for node in match.nodes for value in (*node.reads, *node.writes)} - set(outputs)
    made = set(op.nodes)
    ends = [value for value in results if value]
    read = [*ends, *(value for node in upstream(ends, visible) if node in made for value in node.reads)]
    for value in read:
        if value not in visible and not value.is_constant and value.producer not in made:
            raise Faulty(f"it reads {value.name}, which is not an input of the nodes that it matched")
    return results


@contextlib.contextmanager
def _time_limit() -> Iterator[None]:
    if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        yield  # only the main thread of a POSIX process can be interrupted
        return

    def interrupt(*_: object) -> None:
        raise Endless

    previous = signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
