"""Just enough of protobuf's wire format to read and write a model without holding its large weights."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

from google.protobuf.message import DecodeError

from rkpatch.ir.tensors import LARGE

GRAPH, INITIALIZER, RAW_DATA = 7, 5, 9  # field numbers in ModelProto, GraphProto and TensorProto
VARINT, DELIMITED = 0, 2
FIXED_WIDTHS = {1: 8, 5: 4}

Span = tuple[int, int]  # offset and length


def header(field: int, length: int) -> bytes:
    """What comes before a nested message or a run of bytes."""
    encoded = bytearray()
    for number in (field << 3 | DELIMITED, length):
        while number > 0x7F:
            encoded.append(number & 0x7F | 0x80)
            number >>= 7
        encoded.append(number)
    return bytes(encoded)


def skim(file: BinaryIO, size: int) -> tuple[bytes, dict[int, Span]]:
    """A serialized model without the raw data of its large weights, and where that lies, by the weight's index."""
    spans: dict[int, Span] = {}
    weight = -1

    def copy(end: int, path: tuple[int, ...]) -> bytes:
        nonlocal weight
        kept = bytearray()
        for field, start, payload, stop in _fields(file, end):
            if field == path[0] == INITIALIZER:
                weight += 1
            if field != path[0] or (field != GRAPH and stop - payload < LARGE):
                file.seek(start)
                kept += file.read(stop - start)
            elif field == RAW_DATA:
                spans[weight] = (payload, stop - payload)
            else:
                inner = copy(stop, path[1:])
                kept += header(field, len(inner)) + inner
        return bytes(kept)

    return copy(size, (GRAPH, INITIALIZER, RAW_DATA)), spans


def _fields(file: BinaryIO, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field's number, and the offsets of its start, its payload and its end."""
    while (start := file.tell()) < end:
        field, kind = divmod(_varint(file), 8)
        if kind not in (VARINT, DELIMITED, *FIXED_WIDTHS) or not field:
            raise DecodeError("not protobuf")
        number = FIXED_WIDTHS.get(kind) or _varint(file)
        payload = file.tell()
        stop = payload + (0 if kind == VARINT else number)
        if stop > end:
            raise EOFError
        yield field, start, payload, stop
        file.seek(stop)


def _varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            raise EOFError
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise DecodeError("not protobuf")
