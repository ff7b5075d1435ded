"""Three views of a scan with the outlines of its classes."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from ..data.geometry import bounding_box
from .metrics import surface_of

SIDE = 280
MARGIN_MM = 14
COLOURS = ("#56b4e9", "#e69f00", "#00c389", "#f0e442", "#e07bb4", "#ff6a2a", "#9b8cff", "#7fe9e0")
# The axis that each view cuts across, and the letters at its left and right edge.
VIEWS = ((2, "LR"), (1, "LR"), (0, "PA"))


def colour_of(number: int) -> str:
    return COLOURS[(number - 1) % len(COLOURS)]


def three_views(image: np.ndarray, classes: np.ndarray, spacing_mm: Sequence[float]) -> bytes:
    """A JPEG of RAS arrays, zoomed in on the labels, through the slices that hold the most of them."""
    shown = classes > 0 if classes.any() else np.ones(classes.shape, bool)
    box = bounding_box(shown, margin=round(MARGIN_MM / min(spacing_mm)))
    image, classes = image[box], classes[box]
    low, high = np.quantile(image[::2, ::2, ::2], (0.005, 0.995))
    sheet = Image.new("RGB", (3 * SIDE, SIDE))
    for column, (axis, letters) in enumerate(VIEWS):
        others = tuple(other for other in range(3) if other != axis)
        index = int(np.count_nonzero(classes[::2, ::2] if axis == 2 else classes, axis=others).argmax())
        extent = np.array([classes.shape[other] * spacing_mm[other] for other in others])
        width, height = np.maximum(extent * (SIDE - 8) / extent.max(), 1).astype(int).tolist()
        grey = np.clip((_upright(image, axis, index) - low) / max(high - low, 1e-6) * 255, 0, 255).astype(np.uint8)
        view = Image.fromarray(grey).resize((width, height), Image.Resampling.BILINEAR).convert("RGB")
        numbers = np.asarray(
            Image.fromarray(_upright(classes, axis, index)).resize(view.size, Image.Resampling.NEAREST)
        )
        for number in np.unique(numbers[numbers > 0]).tolist():
            outline = surface_of(numbers == number)
            if SIDE / extent.max() > 2.5:  # pixels per mm; a zoomed view has room for a bolder line
                outline |= surface_of((numbers == number) & ~outline)
            view.paste(colour_of(number), mask=Image.fromarray(outline))
        sheet.paste(view, (column * SIDE + (SIDE - width) // 2, (SIDE - height) // 2))
        for letter, offset in zip(letters, (6, SIDE - 14), strict=True):
            ImageDraw.Draw(sheet).text(
                (column * SIDE + offset, 4), letter, "white", font_size=13, stroke_width=1, stroke_fill="black"
            )
    encoded = io.BytesIO()
    sheet.save(encoded, "JPEG", quality=72, subsampling=0)
    return encoded.getvalue()


def _upright(volume: np.ndarray, axis: int, index: int) -> np.ndarray:
    return np.ascontiguousarray(np.rot90(np.moveaxis(volume, axis, 0)[index]))
