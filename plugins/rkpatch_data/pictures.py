"""Read a picture with the values that the user means, and resize it as the vendors' demos do."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
LETTERBOX_GREY = 114  # as YOLO is trained
HALF_OF_16_BITS = 1 << 15
EXTENT, BILINEAR = Image.Transform.EXTENT, Image.Resampling.BILINEAR


def read_picture(path: Path, channels: int) -> np.ndarray:
    """Upright, as height by width by channels. More than 8 bits stay as they are stored, in uint16 or float32."""
    with Image.open(path) as stored:
        decoder = str(stored.tile[:1])
        picture = ImageOps.exif_transpose(stored)
    # Pillow stretches a PGM or a PPM to the maximum that it states, and keeps only 8 bits of colour.
    stated = re.search(r"'ppm.*, (\d+)\)", decoder)
    white = int(stated[1]) if stated else 65535
    if picture.mode.startswith(("I", "F")):
        has_16_bits = picture.mode.startswith("I;16") or (picture.mode, stored.format) == ("I", "PPM")
        values = np.round(np.asarray(picture) * (white / 65535)).astype(np.uint16) if has_16_bits else picture
        return np.asarray(values, np.uint16 if has_16_bits else np.float32)[..., None].repeat(channels, -1)
    pixels = np.array(picture.convert(MODES[channels])).reshape(picture.height, picture.width, channels)
    if not (re.search(r";16[BLN]", decoder) or (stated and white > 255)):
        return pixels
    if pixels.max() < HALF_OF_16_BITS >> 8:
        raise ValueError("it has 16 bits of colour and uses only the low ones; save it with 8 bits, or as a .npy file")
    return np.round(pixels * (white / 255)).astype(np.uint16)


def as_bytes(pixels: np.ndarray) -> np.ndarray | None:
    """The same picture from 0 to 255, if it is plain which value is white."""
    low, peak = pixels.min(), pixels.max()
    if low >= 0 and peak <= 255 and not (pixels % 1).any():
        return pixels.astype(np.uint8)
    if pixels.dtype == np.uint16 and (peak >= HALF_OF_16_BITS or not (pixels % 257).any()):
        return (pixels >> 8).astype(np.uint8)
    return None


def stretch(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """OpenCV's bilinear. Pillow's `resize` antialiases, which no board's program does."""
    box = (0, 0, pixels.shape[1], pixels.shape[0])
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(pixels, -1, 0))
    resized = np.stack([np.asarray(plane.transform((width, height), EXTENT, box, BILINEAR)) for plane in planes], -1)
    return np.floor(resized + 0.5).astype(np.uint8) if pixels.dtype == np.uint8 else resized


def letterbox(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    scale = min(height / pixels.shape[0], width / pixels.shape[1])
    inner = stretch(pixels, *(max(round(size * scale), 1) for size in pixels.shape[:2]))
    spare = (height - inner.shape[0], width - inner.shape[1], 0)
    return np.pad(inner, [(gap // 2, gap - gap // 2) for gap in spare], constant_values=LETTERBOX_GREY)
