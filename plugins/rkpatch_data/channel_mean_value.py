"""`--channel-mean-value`: the mean and the divisor in one text, as the older toolkits write them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rkpatch import Flag, Options, UsageError


def _from_recipe(value: Any) -> Any:
    rows = value if isinstance(value, list) and not all(isinstance(item, (int, float)) for item in value) else [value]
    return "#".join(",".join(map(str, row)) if isinstance(row, list) else str(row) for row in rows)


CHANNEL_MEAN_VALUE = Flag(
    "channel_mean_value",
    "--mean and --std in one, as the older toolkits write them.",
    str,
    metavar="'R G B STD'",
    panel="Samples",
    from_recipe=_from_recipe,
)


def mean_and_std(options: Options, channels: Mapping[str, int]) -> tuple[Any, Any]:
    """The older toolkits write a mean for each channel and then one divisor, and separate several inputs with #."""
    text = options.extra.get(CHANNEL_MEAN_VALUE.name)
    plain: Any = options.mean.get("") if isinstance(options.mean, Mapping) else options.mean
    if text is None and options.std is None and np.size(plain) == 4 and 4 not in channels.values():
        text = " ".join(map(str, np.ravel(plain)))
    elif text is None:
        return options.mean, options.std
    elif options.mean is not None or options.std is not None:
        raise UsageError("--channel-mean-value says what --mean and --std say. Give one or the other.")
    try:
        rows = [[float(word) for word in part.replace(",", " ").split()] for part in text.split("#")]
    except ValueError:
        rows = []
    means, stds = {}, {}
    for (name, count), row in zip(channels.items(), rows * len(channels) if len(rows) == 1 else rows):
        if len(row) == count + 1 or (count, len(row)) == (1, 4):  # grey pictures were given three means too
            means[name], stds[name] = row[:count], row[-1:]
    if not channels or len(means) != len(channels) or len(rows) > len(channels):
        raise UsageError(
            f"Cannot read '{text}' for the model's {len(channels)} inputs of pictures. "
            "Write a mean for each channel and then the divisor, as in '128 128 128 128'."
        )
    if 0 < (least := min(stds.values())[0]) < 1:  # some toolkits multiply by it
        raise UsageError(f"The last number of '{text}' divides here. To multiply by it, write {1 / least:.6g}.")
    return means, stds
