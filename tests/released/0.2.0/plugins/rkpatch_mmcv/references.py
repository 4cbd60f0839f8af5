"""The operators in NumPy: inputs by position, attributes by name."""

from __future__ import annotations

import itertools

import numpy as np

Sizes = int | list[int]


def pair(sizes: Sizes) -> list[int]:
    return np.broadcast_to(sizes, 2).tolist()


def modulated_deform_conv(
    x: np.ndarray,
    offset: np.ndarray,
    mask: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
    deform_groups: int,
) -> np.ndarray:
    """Each tap is read where its offset (down, then right) moves it, and weighed by its mask."""
    (batch, _, *size), (filters, _, *kernel) = mask.shape, weight.shape
    corners = np.indices(size) * np.reshape(pair(stride), (2, 1, 1)) - np.reshape(pair(padding), (2, 1, 1))
    shifts = offset.reshape(batch, deform_groups, *kernel, 2, *size)
    masks = mask.reshape(batch, deform_groups, *kernel, *size)
    y = np.zeros((batch, groups, filters // groups, *size))
    for n, i, j in np.ndindex(batch, *kernel):
        places = corners + np.reshape(np.multiply([i, j], pair(dilation)), (2, 1, 1)) + shifts[n, :, i, j]
        parts = zip(np.split(x[n], deform_groups), places, masks[n, :, i, j])
        taps = np.concatenate([_bilinear(planes, *place) * share for planes, place, share in parts])
        tap_weights = weight[:, :, i, j].reshape(groups, filters // groups, -1)
        y[n] += np.einsum("gfc,gchw->gfhw", tap_weights, taps.reshape(groups, -1, *size))
    return (y.reshape(batch, filters, *size) + (0 if bias is None else bias[:, None, None])).astype(x.dtype)


def grid_sampler(
    x: np.ndarray, grid: np.ndarray, *, interpolation_mode: int, padding_mode: int, align_corners: int
) -> np.ndarray:
    """torch.nn.functional.grid_sample"""

    def pixels(place: np.ndarray, length: int) -> np.ndarray:
        if padding_mode == 2:
            place = 1 - np.abs((place + 1) % 4 - 2)
        place = (place + 1) / 2 * (length - 1) if align_corners else ((place + 1) * length - 1) / 2
        place = np.clip(place, 0, length - 1) if padding_mode else place
        return np.rint(place) if interpolation_mode == 1 else place

    rows, columns = pixels(grid[..., 1], x.shape[2]), pixels(grid[..., 0], x.shape[3])
    return np.stack(list(map(_bilinear, x, rows, columns))).astype(x.dtype)


def _bilinear(planes: np.ndarray, row: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Between the four nearest pixels, with zeros outside the picture."""
    framed = np.pad(planes, [(0, 0), (1, 1), (1, 1)])
    total = np.zeros((len(planes), *row.shape))
    for down, right in itertools.product((0, 1), repeat=2):
        r, c = np.floor(row) + down, np.floor(column) + right
        inside = [np.clip(index + 1, 0, size - 1).astype(int) for index, size in zip((r, c), framed.shape[1:])]
        total += framed[:, inside[0], inside[1]] * (1 - np.abs(row - r)) * (1 - np.abs(column - c))
    return total
