"""Search a log for patterns, even after a console or a forum has wrapped and escaped its lines."""

from __future__ import annotations

import bisect
import functools
import html
import itertools
import re
import unicodedata
from collections.abc import Iterator, Mapping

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
