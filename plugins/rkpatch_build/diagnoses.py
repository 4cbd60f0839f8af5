"""Known errors in vendors' logs. `build` and `explain` read the same ones."""

from __future__ import annotations

import bisect
import html
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rkpatch import Graph, Node, Registry, Severity, Target
from rkpatch_build.logs import find_node, names_of

Facts = Mapping[str, str]  # what a sign's named groups matched, and the `line`

APPLY = "rkpatch apply {model} --target {target} -o patched.onnx"  # a command
BUILD = "rkpatch build {model} --target {target} --dataset pictures/ -o model.{suffix}"  # a command
WRITE_A_RULE = "write a rule for it (docs/plugins.md), or cut the model before it with --outputs"  # an advice
REDUCE = "`rkpatch reduce` finds the least piece of the model that fails in this way"
WIDTH = 300  # of a line that is shown
MOST = 20  # matches of one diagnosis

# Colour codes as consoles and forums leave them, line breaks from HTML or JSON, quoting, and Markdown's escapes.
DEBRIS = re.compile(
    r"(?:\x1b|\^\[|\\(?:x1[bB]|u001[bB]|033|e)|[←\ufffd])?\[[0-9;]{0,20}m|^[ \t]*(?:> )+|\\(?=[_*\[\]'\"])", re.M
)
BREAKS = re.compile(r"\r\n?|<br ?/?>|\\n")
QUOTES = str.maketrans(dict.fromkeys("‘’`\ufffd", "'") | dict.fromkeys("“”", '"'))  # noqa: RUF001


def is_blocked(node: Node, target: Target) -> bool:
    """Whether a target's profile says that the node cannot run."""
    return any(finding.severity is Severity.BLOCKER for finding in target.findings(node))


def by_name(facts: Facts, graph: Graph) -> list[Node]:
    """The node that a sign's group `name` stems from, or else those of its group `op`."""
    found = find_node(facts["name"], names_of(graph)) if facts.get("name") else None
    return [found] if found else [node for node in graph.nodes if node.op == facts.get("op")]


@dataclass(frozen=True)
class Diagnosis:
    """One kind of error. Register it through the hook `rkpatch_diagnoses`.

    A sign is a regular expression. It and the log are compared without their white space, so that wrapped lines
    still match; one that starts with ^ is held to a line. Its named groups fill the fields of `cause` and `command`.
    """

    name: str
    signs: Sequence[str]
    examples: Sequence[str]  # lines as the vendor prints them, for the troubleshooting page
    cause: str | Callable[[Facts], str]  # one sentence, without its capital and full stop
    command: str = APPLY  # that mends it; it may also have {model}, {target} and {suffix}
    advice: str = REDUCE  # what else to do, and all that is left if rkpatch has patched the model already
    targets: Mapping[str, str] = field(default_factory=lambda: {"": "rk3588"})  # the likeliest chip, by a further sign
    locate: Callable[[Facts, Graph], Sequence[Node]] = by_name
    status: str = "refused"  # as a profile would call it
    spoils: bool = False  # whether a file that the compiler wrote all the same is useless
    is_vague: bool = False  # whether it counts only if no other is found


@dataclass(frozen=True)
class Sighting:
    """A diagnosis that holds for a log."""

    diagnosis: Diagnosis
    facts: Facts
    line: int  # counted from 1

    @property
    def cause(self) -> str:
        cause = self.diagnosis.cause
        return cause.format_map(self.facts) if isinstance(cause, str) else cause(self.facts)

    def nodes(self, graph: Graph, target: Target) -> list[str]:
        """The user's nodes that may be at fault. Where the log leaves a choice, the target's profile narrows it."""
        suspects = self.diagnosis.locate(self.facts, graph)
        pool = suspects or (graph.nodes if self.diagnosis.status == "crash" else [])
        blocked = [n for n in pool if is_blocked(n, target)]
        return list(dict.fromkeys(node.origin for node in blocked or suspects))


class Log:
    """A log, rid of what consoles and forums do to one."""

    def __init__(self, text: str) -> None:
        text = unicodedata.normalize("NFKC", html.unescape(BREAKS.sub("\n", text.replace("\r\n", "\n"))))
        self.lines = DEBRIS.sub("", text).translate(QUOTES).split("\n")
        packed = ["".join(line.split()) for line in self.lines]
        self._texts = {joint: joint.join(packed) for joint in ("", "\n")}
        self._ends = {joint: list(itertools.accumulate(len(line + joint) for line in packed)) for joint in self._texts}

    def search(self, sign: str) -> Iterator[tuple[int, Facts]]:
        """Each match, with the number of the line where it ends: within lines, or if there is none, across them."""
        for joint in ["\n"] if sign.startswith("^") else ["\n", ""]:
            matches = list(itertools.islice(re.finditer(sign, self._texts[joint], re.VERBOSE | re.MULTILINE), 10_000))
            for match in matches:
                index = bisect.bisect(self._ends[joint], match.end() - 1)
                column = match.end() - (self._ends[joint][index - 1] if index else 0)
                text = self.lines[index].strip()[max(column - WIDTH * 2 // 3, 0) :][:WIDTH]
                yield index + 1, {key: value for key, value in match.groupdict().items() if value} | {"line": text}
            if matches:
                return

    def diagnose(self, diagnoses: Sequence[Diagnosis]) -> list[Sighting]:
        """What holds, in the log's order. A diagnosis is seen by the first of its signs that matches."""
        found: list[Sighting] = []
        for diagnosis in diagnoses:
            distinct: dict[tuple[str, ...], Sighting] = {}
            for line, facts in next(filter(None, (list(self.search(sign)) for sign in diagnosis.signs)), []):
                distinct.setdefault(tuple(facts.values())[:-1], Sighting(diagnosis, facts, line))
            found += list(distinct.values())[:MOST]
        sure = sorted((seen for seen in found if not seen.diagnosis.is_vague), key=lambda seen: seen.line)
        return sure or [seen for seen in found if seen.diagnosis is found[0].diagnosis]


def all_diagnoses(registry: Registry) -> list[Diagnosis]:
    """Those of every plugin."""
    return [diagnosis for _, diagnosis in registry.gather_named("rkpatch_diagnoses", Diagnosis)]


OUT_OF_MEMORY = Diagnosis(
    "out of memory",
    [
        r"MemoryError | std::bad_alloc | Cannot allocate memory | OOM when allocating | Out of memory: Kill",
        r"Killed | 已杀死",
    ],
    ["MemoryError", "Killed", "ResourceExhaustedError: OOM when allocating tensor with shape[100,64,224,224]"],
    "the compiler ran out of memory, or was killed",
    BUILD,
    "use fewer samples or a smaller input, or a machine with more memory. `build` says at once how much it needs; "
    "in your own script for an older toolkit, lower batch_size, which is 100 by default",
    {r"RKNNlib | RKNN_mark": "rk3399pro", r"acuity": "vim3", "": "rk3588"},
)
ABORT = Diagnosis(
    "abort",
    [r"Segmentation fault | Aborted | core dumped | terminate called | Floating point exception | 段错误 | 已放弃"],
    ["Segmentation fault (core dumped)", "Aborted (core dumped)"],
    "the program crashed without naming a cause",
    status="crash",
    is_vague=True,
)
