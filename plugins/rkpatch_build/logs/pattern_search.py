"""Search a log for patterns, even after a console or a forum has wrapped, escaped or cut its lines."""

from __future__ import annotations

import bisect
import functools
import html
import itertools
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

Facts = Mapping[str, str]  # what a log pattern's named groups matched, and the `line`

FLAGS = re.VERBOSE | re.MULTILINE  # of a log pattern
WIDTH = 300  # of a line that is shown
NUMBER = re.compile(r"0x[0-9a-fA-F]+|\d+")

# Colour codes as consoles and forums leave them, line breaks from HTML or JSON, quoting, and Markdown's escapes.
MARKUP = re.compile(
    r"(?:\x1b|\^\[|\\(?:x1[bB]|u001[bB]|033|e)|[←\ufffd])?\[[0-9;]{0,20}m|^[ \t]*(?:> )+|\\(?=[_*\[\]'\"])", re.M
)
BREAKS = re.compile(r"\r\n?|<br ?/?>|\\n")
QUOTES = str.maketrans(dict.fromkeys("‘’`\ufffd", "'") | dict.fromkeys("“”", '"'))  # noqa: RUF001
NO_ENTITY = re.compile(r"&(?=#\d{9})")  # no character has so many digits, and `int` refuses thousands

# A line that lost its end needs no pattern of its own: it is compared with the start of each example.
MIN_LETTERS = 12  # of an example's fixed text; fewer are the start of too many lines
MIN_LETTERS_AFTER_RKNN = 8  # where the prefix already says who speaks
MAX_LENGTH = 400  # of a cut line
FEW_LINES = 5  # in a longer log, a line with no prefix is most likely not the vendor's

TIME = r"\[\d+:\d+:[\d.]+\]"
PREFIX = re.compile(
    rf"\s*(?:[DEIWT][ /](?:\w+ *:(?!:))?\s*)?(?:{TIME}\s*)?(?:(?:[\w.]*(?:Error|Exception|Warning)|ERROR|Fatal): \s*)?"
)
OF_AN_ERROR = re.compile(rf"(?:E[ /]RKNN *:)?\s*(?:{TIME})?")
# What may differ between two runs: a text in quotes or brackets, a path or a file's name, a value, a number.
VARIABLE = re.compile(
    r"""(?<=')[^'\s]+(?=')|(?<=")[^"\s]+(?=")|(?<=\[)[^\[\]]+(?=\])|(?<=\()[\d, ]+(?=\))"""
    r"|(?<![\w/])/[\w/.-]+|\S+\.whl|\b0x[0-9a-f]+|(?<=[:=] )[A-Za-z]\w*(?=,)|(?<![A-Za-z\d])\d+(?:\.\d+)*"
)


class LogText:
    """The lines of a log, searched without their white space."""

    def __init__(self, text: str) -> None:
        text = unicodedata.normalize("NFKC", html.unescape(NO_ENTITY.sub("&amp;", BREAKS.sub("\n", text))))
        self.lines = MARKUP.sub("", text).translate(QUOTES).split("\n")
        packed = ["".join(line.split()) for line in self.lines]
        self._texts = {separator: separator.join(packed) for separator in ("", "\n")}
        self._starts = {
            separator: [0, *itertools.accumulate(len(line + separator) for line in packed)] for separator in self._texts
        }
        self._words = functools.lru_cache(8)(_words)

    def search(self, pattern: str) -> Iterator[tuple[int, Facts]]:
        """Each match, with the number of the line where it ends: within lines, or if there is none, across them."""
        for separator in ["\n"] if pattern.startswith("^") else ["\n", ""]:
            if matches := list(itertools.islice(re.finditer(pattern, self._texts[separator], FLAGS), 10_000)):
                return (self._facts(match, separator) for match in matches)
        return iter(())

    def _facts(self, match: re.Match[str], separator: str) -> tuple[int, Facts]:
        facts, end = {}, match.end()
        for key in filter(match.group, match.groupdict()):
            if not NUMBER.fullmatch(match[key]):
                facts[key] = self._as_written(*match.span(key), separator).replace("\n", "").strip()
            elif match.end(key) < match.end():
                facts[key] = match[key]
            else:  # nothing in the pattern ends this number, so white space does
                lead = 2 if match[key].startswith("0x") else 0
                digits = self._as_written(match.start(key) + lead, match.end(key), separator).split()[0]
                facts[key] = match[key][:lead] + digits
                end = match.start(key) + len(facts[key])
        index = self._line_at(max(end - 1, 0), separator)
        column = end - self._starts[separator][index]
        return index + 1, facts | {"line": self.lines[index].strip()[max(column - WIDTH * 2 // 3, 0) :][:WIDTH]}

    def _line_at(self, position: int, separator: str) -> int:
        return min(bisect.bisect(self._starts[separator], position), len(self.lines)) - 1

    def _as_written(self, start: int, end: int, separator: str) -> str:
        """A span of the packed text, with its spaces and line breaks back."""
        pieces = []
        for index in range(self._line_at(start, separator), self._line_at(end - 1, separator) + 1):
            words, starts = self._words(self.lines[index])
            low, high = (max(position - self._starts[separator][index], 0) for position in (start, end))
            for k in range(bisect.bisect(starts, low) - 1, min(bisect.bisect_left(starts, high), len(words))):
                pieces.append(words[k][max(low - starts[k], 0) : None if high > starts[k + 1] else high - starts[k]])
            pieces.append("\n")
        return "".join(pieces)


def _words(line: str) -> tuple[list[str], list[int]]:
    """Each word with the space after it, and where each starts in the packed line."""
    words = re.findall(r"\S+\s*", line.strip())
    return words, [0, *itertools.accumulate(len(word.rstrip()) for word in words)]


def split_prefix(line: str) -> tuple[str, str]:
    """The level, time and exception's name with which a line starts, and its message."""
    line = line[: 2 * MAX_LENGTH]
    end = match.end() if (match := PREFIX.match(line)) else 0
    return line[:end].strip(), line[end:].strip()


def letters_needed(line: str) -> int:
    return MIN_LETTERS_AFTER_RKNN if "RKNN" in split_prefix(line)[0] else MIN_LETTERS


def with_lost_prefix(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Each line of a short paste that may have been an error of the compiler, by number, with that prefix in full."""
    written = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    for number, line in written if len(written) <= FEW_LINES else ():
        prefix, message = split_prefix(line)
        if OF_AN_ERROR.fullmatch(prefix):
            yield number, f"E RKNN: [00:00:00.000] {message}"


@dataclass(frozen=True)
class Opening:
    """A pattern for every start of one example, whatever names and numbers a line has in the place of its own."""

    pattern: re.Pattern[str]
    keys: tuple[str, ...]  # for each of its groups, the name of that fact, or ""

    @staticmethod
    def plain(line: str) -> str:
        """The message, without white space and without the dots that mark a cut."""
        return "".join(split_prefix(line)[1].split()).rstrip(".")

    @staticmethod
    @functools.cache
    def of(example: str, signs: tuple[str, ...]) -> Opening:
        prefix, message = split_prefix(LogText(example).lines[0])
        pattern, keys, position = "", [], 0
        for start, end, key in _variable_parts(prefix, message, signs):
            if start >= position:
                anything = _like(message[start:end], key, message[end:].strip()[:1])
                pattern += f"{_cut_anywhere(message[position:start])}({anything})"
                keys.append(key)
                position = end
        return Opening(re.compile(f"{pattern}{_cut_anywhere(message[position:])}$"), tuple(keys))

    def fit(self, message: str, least: int) -> tuple[int, Facts] | None:
        """If a plain message is such a start: how many letters agree, and the facts that are there in full."""
        if not least <= len(message) <= MAX_LENGTH or not (match := self.pattern.match(message)):
            return None
        letters = sum(map(str.isalpha, message)) - sum(map(str.isalpha, "".join(match.groups())))
        groups = enumerate(self.keys, 1)
        facts = {key: match[index] for index, key in groups if key and match[index] and match.end(index) < len(message)}
        return (letters, facts) if letters >= least else None


def _like(text: str, key: str, following: str) -> str:
    """A pattern for what another run may print in the place of this text."""
    if key == "op":
        return r"\w*?"
    if re.fullmatch(r"0x[\da-f]+|[\d.]+", text):
        return r"(?:0x[\da-f]*?|[\d.]*)"
    return f"[^{re.escape(following)}]*" if following and not following.isalnum() else ".*?"


def _cut_anywhere(text: str) -> str:
    return "".join(f"(?:{re.escape(letter)}|$)" for letter in text if not letter.isspace())


def _variable_parts(prefix: str, message: str, signs: Sequence[str]) -> list[tuple[int, int, str]]:
    """The spans that the log patterns capture as a fact, and those in which they let other text pass."""

    def facts_in(text: str) -> Facts | None:
        log = LogText(f"{prefix} {text}")
        return next((facts for sign in signs for _, facts in log.search(sign)), None)

    parts = []
    for key, value in (facts_in(message) or {}).items():
        if key != "line" and " " not in value:
            # A name may also hold the operator's, as in Sqrt(name="Sqrt_51").
            found = re.search(rf"(?<![\w/]){re.escape(value)}(?![\w/])", message)
            parts += [(*found.span(), key)] if found else []
    for match in VARIABLE.finditer(message):
        other = re.sub(r"[A-Za-z]", "a", match[0].replace("0x", "\0")).replace("\0", "0x")
        if facts_in(message[: match.start()] + re.sub(r"[1-9]", "7", other) + message[match.end() :]):
            parts.append((*match.span(), ""))
    return sorted(parts, key=lambda part: (part[0], not part[2]))
