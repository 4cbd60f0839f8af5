"""Known errors in vendors' logs. `build` and `explain` read the same ones."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rkpatch import Graph, Node, Registry, Severity, Target, UsageError
from rkpatch_build.logs.log_parser import find_node, names_of
from rkpatch_build.logs.pattern_search import (
    FLAGS,
    WIDTH,
    Facts,
    LogText,
    Opening,
    letters_needed,
    split_prefix,
    with_lost_prefix,
)

APPLY = "rkpatch apply {model} --target {target} -o patched.onnx"  # a command
NORMALIZED = " --mean MEAN --std STD"  # a log does not tell them, and any guess would give a wrong model
BUILD = "rkpatch build {model} --target {target} --dataset pictures/ -o model.{suffix}" + NORMALIZED  # a command
WRITE_A_RULE = "write a rule for it (docs/plugins.md), or cut the model before it with --outputs"  # an advice
REDUCE = "`rkpatch reduce` finds the smallest part of the model that fails in this way"  # advice of last resort
STATUSES = ("crash", "refused", "no_kernel", "wrong", "cpu")  # the worst first
HARMLESS = "harmless"  # the status of a line that only looks like an error
MAX_MATCHES = 20  # matches of one diagnosis
MAX_CUT_LINES = 200  # different lines, from the end of a log, that are tried as cut ones


def is_blocked(node: Node, target: Target) -> bool:
    """Whether a target's profile says that the node cannot run."""
    return any(finding.severity is Severity.BLOCKER for finding in target.findings(node))


def by_name(facts: Facts, graph: Graph) -> list[Node]:
    """The node that a log pattern's group `name` comes from, or else those of its group `op`."""
    found = find_node(facts["name"], names_of(graph)) if facts.get("name") else None
    return [found] if found else [node for node in graph.nodes if node.op == facts.get("op")]


@dataclass(frozen=True)
class Diagnosis:
    """One kind of error. Register it through the hook `rkpatch_diagnoses`.

    `signs` are log patterns: regular expressions. White space is ignored in them and in the log, so that wrapped lines
    still match. One that starts with ^ matches within one line. Named groups fill the fields of `cause` and `command`.
    """

    name: str
    signs: Sequence[str]
    examples: Sequence[str]  # lines as the vendor prints them, for the troubleshooting page
    cause: str | Callable[[Facts], str]  # one sentence, without its capital and full stop
    command: str = APPLY  # that fixes it; it may also have {model}, {target} and {suffix}
    advice: str = REDUCE  # what else to do; shown without the command if rkpatch has already patched the model
    targets: Mapping[str, str] = field(default_factory=lambda: {"": "rk3588"})  # the likely chip, by log pattern
    locate: Callable[[Facts, Graph], Sequence[Node]] = by_name
    status: str = "refused"  # as in a target profile, or "harmless"
    spoils: bool = False  # whether the file is useless even if the compiler writes one
    is_vague: bool = False  # whether it counts only if no other error is found
    is_general: bool = False  # whether it counts only on lines where no other error is found
    source: str = ""  # where the cause was read or seen: a tracker's thread, or the vendor's document

    def __post_init__(self) -> None:
        """A fault shows here, while its plugin loads, and not in the middle of a build."""
        try:
            if isinstance(self.signs, str) or not self.signs or not all(self.signs):
                raise ValueError("signs must be a list of regular expressions")
            if not (self.cause and self.advice):
                raise ValueError("it needs a cause and advice")
            if "" not in self.targets or self.status not in (*STATUSES, HARMLESS):
                raise ValueError(f'targets needs the key "", and status is {HARMLESS} or one of {", ".join(STATUSES)}')
            if self.is_harmless and self.spoils:
                raise ValueError("a harmless line spoils no file")
            patterns = [re.compile(text, FLAGS) for text in (*self.signs, *self.targets)]
            fields = {key: "?" for pattern in patterns[: len(self.signs)] for key in ("line", *pattern.groupindex)}
            if isinstance(self.cause, str):
                self.cause.format_map(fields)
            for word in self.command.split():
                word.format_map(fields | dict.fromkeys(("model", "target", "suffix"), "?"))
        except KeyError as error:
            raise ValueError(
                f"the diagnosis {self.name} has the field {error}, and no log pattern has that group"
            ) from None
        except (re.error, ValueError) as error:
            raise ValueError(f"the diagnosis {self.name} is faulty: {error}") from None

    @property
    def is_harmless(self) -> bool:
        """Whether the line needs no action at all."""
        return self.status == HARMLESS

    @property
    def is_warning(self) -> bool:
        """Whether the compiler goes on after it, and writes a file that runs."""
        return self.status in ("cpu", "wrong", HARMLESS) and not self.spoils

    @property
    def is_local(self) -> bool:
        """Whether a few nodes cause it, and not the settings or the dataset: then it has no advice of its own."""
        return self.status != "refused" or self.advice in (REDUCE, WRITE_A_RULE)

    @property
    def is_exact_error(self) -> bool:
        """Whether it names one cause of a failure."""
        return not (self.is_warning or self.is_vague or self.is_general)


@dataclass(frozen=True)
class Sighting:
    """A match of a diagnosis in a log."""

    diagnosis: Diagnosis
    facts: Facts
    line: int  # counted from 1
    is_cut: bool = False  # whether the line ends early, so that facts may be missing

    @property
    def cause(self) -> str:
        cause = self.diagnosis.cause
        text = ""
        with self._reporting_plugin_errors():
            text = self.fill(cause) if isinstance(cause, str) else cause(self.facts).strip()
        return text or self.diagnosis.name

    def fill(self, text: str, **more: str) -> str:
        """A text with the facts in its fields, and a question mark for a group that did not match."""
        return text.format_map(defaultdict(lambda: "?", {"op": "an operator", **self.facts, **more}))

    @contextlib.contextmanager
    def _reporting_plugin_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.is_cut and isinstance(error, KeyError):
                return
            raise UsageError(
                f"The diagnosis {self.diagnosis.name} fails with {error!r} on this line: {self.facts['line']}\n"
                "Fix its plugin, or remove it."
            ) from error

    def nodes(self, graph: Graph, target: Target) -> list[str]:
        """The user's nodes that may be at fault. Where the log leaves a choice, the target's profile narrows it."""
        suspects: list[Node] = []
        with self._reporting_plugin_errors():
            suspects = list(self.diagnosis.locate(self.facts, graph))
        pool = suspects or (graph.nodes if self.diagnosis.status == "crash" else [])
        blocked = [n for n in pool if is_blocked(n, target)]
        return list(dict.fromkeys(node.origin for node in blocked or suspects))


class Log(LogText):
    """A log, without the colour codes, quoting and escapes that consoles and forums add."""

    def diagnose(self, diagnoses: Sequence[Diagnosis]) -> list[Sighting]:
        """The matches, in the log's order. Each diagnosis uses the first of its log patterns that matches."""
        return most_telling(self.sightings(diagnoses))

    def diagnose_pasted(self, diagnoses: Sequence[Diagnosis]) -> list[Sighting]:
        """The same for a log that a person has copied, whose lines may have lost their prefix or their end."""
        whole = self.sightings(diagnoses)
        errors = [seen for seen in whole if not (seen.diagnosis.is_warning or seen.diagnosis.is_vague)]
        if any(seen.diagnosis.is_exact_error for seen in errors):
            return most_telling(whole)
        # A vague or general match may be the start of a line that says more, as that of a return code is.
        settled = {seen.line for seen in whole if seen.diagnosis.is_warning and not seen.diagnosis.is_vague}
        messages = {split_prefix(line)[1]: number for number, line in enumerate(self.lines, 1) if number not in settled}
        known, cut = {id(seen.diagnosis) for seen in whole}, []
        for number in sorted(messages.values())[-MAX_CUT_LINES:]:
            cut += [seen for seen in self._as_cut(number, diagnoses) if id(seen.diagnosis) not in known]
        taken = {seen.line for seen in (*whole, *cut)}
        for number, line in with_lost_prefix(self.lines):
            if number not in taken:
                anchored = [item for item in diagnoses if any(sign.startswith("^") for sign in item.signs)]
                shown = {"line": self.lines[number - 1].strip()[:WIDTH]}
                cut += [Sighting(s.diagnosis, {**s.facts, **shown}, number) for s in Log(line).sightings(anchored)]
        return most_telling([*whole, *cut])

    def _as_cut(self, number: int, diagnoses: Sequence[Diagnosis]) -> list[Sighting]:
        """The diagnosis with an example that starts as this line does, unless another fits as well."""
        line = self.lines[number - 1]
        message, least = Opening.plain(line), letters_needed(line)
        fits = [
            (*fit, diagnosis)
            for diagnosis in diagnoses
            for example in diagnosis.examples
            if (fit := Opening.of(example, tuple(diagnosis.signs)).fit(message, least))
        ]
        most = max((letters for letters, _, _ in fits), default=0)
        best = {id(diagnosis): (diagnosis, facts) for letters, facts, diagnosis in fits if letters == most}
        shown = {"line": line.strip()[:WIDTH]}
        return [Sighting(item, {**facts, **shown}, number, True) for item, facts in best.values() if len(best) == 1]

    def sightings(self, diagnoses: Sequence[Diagnosis]) -> list[Sighting]:
        """Every match, also those that repeat another or that a better one overrules."""
        return [
            Sighting(diagnosis, facts, line)
            for diagnosis in diagnoses
            for line, facts in next(filter(None, (list(self.search(text)) for text in diagnosis.signs)), [])
        ]


def most_telling(sightings: Sequence[Sighting]) -> list[Sighting]:
    """What to report of a log's matches. Harmless ones come last, and only if there is no error."""
    taken = {seen.line for seen in sightings if seen.diagnosis.is_exact_error}
    by_diagnosis: dict[int, dict[tuple[str, ...], Sighting]] = defaultdict(dict)
    for seen in sightings:
        if not (seen.diagnosis.is_general and seen.line in taken):
            by_diagnosis[id(seen.diagnosis)].setdefault(tuple(seen.facts.values())[:-1], seen)
    found = [seen for distinct in by_diagnosis.values() for seen in list(distinct.values())[:MAX_MATCHES]]
    problems = _without_vague([seen for seen in found if not seen.diagnosis.is_harmless])
    if not all(seen.diagnosis.is_warning for seen in problems):
        return problems
    return problems + sorted((seen for seen in found if seen.diagnosis.is_harmless), key=lambda seen: seen.line)


def _without_vague(found: Sequence[Sighting]) -> list[Sighting]:
    """The specific matches. If they hold no error, then also those of the first vague diagnosis."""
    specific = sorted((match for match in found if not match.diagnosis.is_vague), key=lambda match: match.line)
    vague = [match for match in found if match.diagnosis.is_vague and not (specific and match.diagnosis.is_warning)]
    if not vague or not all(match.diagnosis.is_warning for match in specific):
        return specific
    best = min((match.diagnosis for match in vague), key=lambda diagnosis: diagnosis.is_warning)
    return specific + [match for match in vague if match.diagnosis is best]


def all_diagnoses(registry: Registry) -> list[Diagnosis]:
    """Those of every plugin."""
    return [diagnosis for _, diagnosis in registry.gather_named("rkpatch_diagnoses", Diagnosis)]


OUT_OF_MEMORY = Diagnosis(
    "out of memory",
    [
        r"MemoryError | std::bad_alloc | Cannot allocate memory | OOM when allocating | Out of memory: Kill",
        # As shells print it: at the end of a line, or after the job's number. A layer may have the word in its name.
        r"(?<![/_A-Za-z]) Killed $ | (?:line \d+ : \d+ | ^\[\d+\] [-+\d]* | ^zsh:) [Kk]illed | 已杀死",
    ],
    ["MemoryError", "Killed", "ResourceExhaustedError: OOM when allocating tensor with shape[100,64,224,224]"],
    "the compiler ran out of memory, or was killed",
    BUILD,
    "use fewer samples or a smaller input, or a machine with more memory. `build` says at once how much it needs; "
    "in your own script for an older toolkit, lower batch_size, which is 100 by default",
    {r"RKNNlib | RKNN_mark": "rk3399pro", r"acuity": "vim3", "": "rk3588"},
    is_general=True,  # a board's runtime has the same words for the NPU's memory
    source="Rockchip's Trouble Shooting guide for RKNN Toolkit 1.7.5, chapter 6",
)
ABORT = Diagnosis(
    "abort",
    [
        r"Segmentation fault | core dumped | terminate called | Floating point exception | 段错误 | 已放弃",
        r"(?<![/_]) Aborted (?!_)",
    ],
    ["Segmentation fault (core dumped)", "Aborted (core dumped)"],
    "the program crashed without naming a cause",
    status="crash",
    is_vague=True,
)
