"""PSNR, SSIM, IoU, Dice and the accuracy of objects."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..data.objects import best_overlaps
from ..interchange.arrays import Array

BAND_PIXELS = 2**20  # large images are scored in bands, since float64 copies of them would not fit
SSIM_WINDOW, SSIM_SIGMA = 11, 1.5
THRESHOLDS = np.arange(50, 95, 5) / 100  # of IoU


def psnr_of(mean_square: float, full_range: float) -> float:
    return 10 * math.log10(full_range**2 / mean_square) if mean_square else math.inf


def psnr(image: Array, clean: Array, full_range: float) -> float:
    """Pixels that are NaN in `clean` are left out, as in `ssim`."""
    squares = count = 0.0
    for rows in _bands(clean):
        errors = (image[rows] - clean[rows])[~np.isnan(clean[rows])]
        squares, count = squares + np.square(errors, dtype=np.float64).sum(), count + errors.size
    return psnr_of(squares / count, full_range) if count else math.nan


def ssim(image: Array, clean: Array, full_range: float) -> float:
    """Of Wang et al. (2004), over (channels, height, width). The window shrinks to fit a tiny image."""
    size = min(SSIM_WINDOW, *clean.shape[-2:])
    window = np.exp(-0.5 * ((np.arange(size) - (size - 1) / 2) / SSIM_SIGMA) ** 2)

    def local_mean(values: Array) -> Array:
        for axis in (-2, -1):
            values = np.lib.stride_tricks.sliding_window_view(values, size, axis) @ (window / window.sum())
        return values

    total = count = 0.0
    for rows in _bands(clean, overlap=size - 1):
        a, b = (each[rows].astype(np.float64) / full_range for each in (image, clean))
        mean_a, mean_b = local_mean(a), local_mean(b)
        product, squares = mean_a * mean_b, mean_a**2 + mean_b**2
        brightness = (2 * product + 0.01**2) / (squares + 0.01**2)
        structure = (2 * (local_mean(a * b) - product) + 0.03**2) / (local_mean(a * a + b * b) - squares + 0.03**2)
        whole = ~np.isnan(mean_b)
        total, count = total + np.sum(brightness * structure, where=whole), count + np.count_nonzero(whole)
    return float(total / count) if count else math.nan


def confusion(labels: Array, guesses: Array, classes: int) -> Array:
    """(classes, classes): how often each label met each guess. The label `classes` is left out."""
    counts = np.zeros(classes**2, np.int64)
    for rows in _bands(labels):
        pairs = labels[rows].astype(np.int64) * classes + guesses[rows]
        counts += np.bincount(pairs.ravel(), minlength=classes**2)[: classes**2]
    return counts.reshape(classes, classes)


def iou(counts: Array) -> Array:
    """Of each class of a confusion matrix: NaN for one that was neither there nor guessed."""
    hits = np.diag(counts)
    with np.errstate(invalid="ignore"):
        shares: Array = hits / (counts.sum(axis=0) + counts.sum(axis=1) - hits)
    return shares


def mean_iou(counts: Array) -> float:
    """NaN where the truth has only one class, since a model that finds nothing would be perfect."""
    return float(np.nanmean(iou(counts))) if np.count_nonzero(counts.sum(axis=1)) > 1 else math.nan


def dice(counts: Array) -> Array:
    """Likewise of each class."""
    return np.asarray(2 * iou(counts) / (1 + iou(counts)))


def matches(truth: Array, found: Array) -> Array:
    """How many objects there are, how many were found, and how many pairs reach each of the `THRESHOLDS`.

    `truth` is -1 where it is not labelled. Those pixels count for nothing, nor does an object that lies mostly there.
    """
    if (void := truth < 0).any():
        areas = np.bincount(found.ravel())
        found = found * (~void & (2 * np.bincount(found[void], minlength=len(areas)) <= areas)[found])
    sides = best_overlaps(truth.clip(0), found)
    # Above a half, an object can have only one partner. At exactly a half it may have two, which count once.
    pairs = np.min([np.sum(best[:, None] >= THRESHOLDS, axis=0) for best in sides], axis=0)
    return np.array([*(np.isfinite(best).sum() for best in sides), *pairs])


def object_accuracy(counts: Array) -> list[float]:
    """TP / (TP + FP + FN) at each threshold, from a sum of `matches`."""
    true, found, *pairs = counts.tolist()
    return [each / (true + found - each) if true + found else math.nan for each in pairs]


def _bands(image: Array, overlap: int = 0) -> Iterator[Any]:
    height = image.shape[-2]
    rows = max(SSIM_WINDOW, BAND_PIXELS * height // image.size)
    return (np.s_[..., top : top + rows + overlap, :] for top in range(0, height - overlap, rows))
