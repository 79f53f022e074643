"""Made-up images that a tiny network can learn from in a moment."""

import numpy as np
from PIL import Image

import cudnngraph as cg


def discs(seed, size=(32, 32)):
    """Where some discs are: (height, width) of bool."""
    random, (rows, columns) = np.random.default_rng(seed), np.indices(size)
    centres = random.uniform(0, 1, (3, 2)) * size
    return np.any([(rows - top) ** 2 + (columns - left) ** 2 < 36 for top, left in centres], axis=0)


def scene(seed, size=(32, 32), sigma=0.0):
    """Bright discs on a dark ground, within 0 to 1 but for the noise."""
    return (0.2 + 0.6 * discs(seed, size) + np.random.default_rng(seed).normal(0, sigma, size)).astype(np.float32)


def folder_of(folder, images, suffix=".png", **options):
    folder.mkdir(parents=True)
    for index, image in enumerate(images):
        cg.write_image(folder / f"{index}{suffix}", image, **options)
    return folder


def scenes(folder, count=6, sigma=0.0):
    return folder_of(folder, (scene(seed, sigma=sigma).clip(0, 1) for seed in range(count)))


def pillow(seed, mode, size=(32, 32)):
    return Image.fromarray((255 * scene(seed, size)).astype(np.uint8)).convert(mode)


def stripes(seed, upright, size=(12, 12)):
    lines = np.indices(size)[int(upright)] // 2 % 2
    return (0.2 + 0.6 * lines + np.random.default_rng(seed).normal(0, 0.05, size)).clip(0, 1)


def cells(seed, size=(32, 32)):
    """Numbered discs or balls, of which some touch."""
    random, places = np.random.default_rng(seed), np.indices(size)
    grid = np.reshape(np.meshgrid(*(np.arange(5, side - 2, 11) for side in size)), (len(size), -1)).T
    distances = [np.linalg.norm(places.T - centre, axis=-1).T for centre in grid + random.uniform(-1, 1, grid.shape)]
    return np.where(np.min(distances, axis=0) < 5.2, 1 + np.argmin(distances, axis=0), 0).astype(np.uint8)


def lit(labels, seed, sigma=0.02):
    return (0.2 + 0.6 * (labels > 0) + np.random.default_rng(seed).normal(0, sigma, labels.shape)).clip(0, 1)
