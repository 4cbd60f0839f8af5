"""Read what people type after a flag."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rkpatch.errors import UsageError


def shapes(texts: list[str]) -> dict[str, list[int]]:
    return _once_each(map(parse_shape, texts), "--input-shape")


def values(texts: list[str]) -> dict[str, Any]:
    return _once_each(map(_parse_value, texts), "--input-value")


def mean(texts: list[str]) -> dict[str, list[float]]:
    return _per_channel(texts, "--mean")


def std(texts: list[str]) -> dict[str, list[float]]:
    return _per_channel(texts, "--std")


def names(texts: list[str]) -> list[str]:
    return [word.strip() for text in texts for word in text.split(",") if word.strip()]


def parse_shape(text: str) -> tuple[str, list[int]]:
    """The name and the sizes in `NAME:1,3,48,320`."""
    name, _, sizes = text.rpartition(":")
    if not re.fullmatch(r"([1-9]\d{0,17}([,x][1-9]\d{0,17})*)?", sizes := re.sub(r"[\s\[\]()]", "", sizes)):
        raise UsageError(f"Cannot read --input-shape {text}. Write sizes of 1 or more, as in NAME:1,3,224,224.")
    return name, [int(size) for size in re.findall(r"\d+", sizes)]


def _parse_value(text: str) -> tuple[str, Any]:
    found = re.fullmatch(r"(.+?):((?:[A-Za-z]:[\\/])?[^:]+)", text)  # a name may hold colons, and a path a drive
    if not found:
        raise UsageError(f"Cannot read --input-value {text}. Write NAME:16000 or NAME:file.npy.")
    name, value = found.groups()
    if value.lower().endswith(".npy"):
        return name, Path(value)
    numbers = _numbers(value.lower().replace("true", "1").replace("false", "0"), "--input-value")
    return name, numbers[0] if len(numbers) == 1 else numbers


def _per_channel(texts: list[str], flag: str) -> dict[str, list[float]]:
    parts = (text.rpartition(":") for text in texts)
    return _once_each(((name, _numbers(numbers, flag)) for name, _, numbers in parts), flag)


def _numbers(text: str, flag: str) -> list[Any]:
    words = re.split(r"[,\s]+", text.strip("[]() "))
    try:
        return [int(word) if word.lstrip("-").isdigit() else float(word) for word in words]
    except ValueError:
        raise UsageError(f"Cannot read {text} in {flag}. Write numbers with commas between them.") from None


def _once_each(pairs: Iterable[tuple[str, Any]], flag: str) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, value in pairs:
        if named.setdefault(name, value) != value:
            raise UsageError(f"{flag} is given twice for {name or 'the same input'}. Keep one.")
    return named
