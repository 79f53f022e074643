"""Labelled pictures for the examples."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont

MARGIN, LABEL_HEIGHT = 8, 26


def picture(pixels: np.ndarray, zoom: int = 1) -> Image.Image:
    """From (1 or 3, height, width), with values from 0 to 1."""
    pixels = np.rint(255 * pixels.clip(0, 1)).astype(np.uint8).repeat(zoom, axis=1).repeat(zoom, axis=2)
    return Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))


def labelled(*rows: Mapping[str, Image.Image]) -> Image.Image:
    """A grid of pictures, each under its label."""
    width = MARGIN + max(panel.width for row in rows for panel in row.values())
    heights = [LABEL_HEIGHT + max(panel.height for panel in row.values()) for row in rows]
    sheet = Image.new("RGB", (MARGIN + width * max(map(len, rows)), sum(heights) + MARGIN), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for index, row in enumerate(rows):
        for column, (label, panel) in enumerate(row.items()):
            left, top = MARGIN + column * width, sum(heights[:index])
            pen.text((left, top + 4), label, "black", font)
            sheet.paste(panel, (left, top + LABEL_HEIGHT))
    return sheet
