"""A layer cascade for segmentation: pixels that one stage is sure of cost nothing in the stages after it.

The task is to tell discs from squares in noise. The background is plain at a glance, but a pixel inside a shape
needs to see the outline.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from panels import labelled, picture

import cudnngraph as cg

BATCH, CLASSES = 4, 3
STAGES = ((16, (1, 1)), (64, (2, 2)), (64, (3, 3, 1)))  # channels, and each convolution's dilation
COLOURS = np.array([[0.1, 0.1, 0.1], [0.9, 0.6, 0.0], [0.3, 0.7, 0.9]])


class Unsure:
    """From class probabilities, and the mask so far if there is one, the mask for the next stage."""

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold

    def output_shape(self, probabilities: tuple[int, ...], *_: tuple[int, ...]) -> tuple[int, ...]:
        return (probabilities[0], 1, *probabilities[2:])

    def forward(self, probabilities: np.ndarray, mask: np.ndarray | int = 1) -> np.ndarray:
        return mask * (probabilities.max(axis=1, keepdims=True) < self.threshold)

    def backward(self, dy: np.ndarray, *inputs: np.ndarray) -> list[np.ndarray]:
        return [np.zeros_like(each) for each in inputs]


def dense_network(b: cg.Builder, size: int) -> cg.Network:
    h = x = b.input((BATCH, 1, size, size))
    for width, dilations in STAGES:
        for dilation in dilations:
            h = b.activation()(b.conv(width, 3, dilation=dilation, padding="same")(h))
    return cg.Network(x, b.conv(CLASSES, 1)(h), loss="cross_entropy")


def cascade(b: cg.Builder, size: int, threshold: float) -> cg.Network:
    """Gives each stage's logits. They are 0, and have no gradient, at the pixels that left before it."""
    h = x = b.input((BATCH, 1, size, size))
    width, dilations = STAGES[0]
    for dilation in dilations:
        h = b.activation()(b.conv(width, 3, dilation=dilation, padding="same")(h))
    logits, masks, unsure = [b.conv(CLASSES, 1, name="stage1")(h)], [], b.custom(Unsure(threshold))
    for number, (width, dilations) in enumerate(STAGES[1:], 2):
        masks.append(unsure(b.softmax()(logits[-1]), *masks[-1:]))
        for dilation in dilations:
            h = b.activation()(b.region_conv(width, 3, dilation=dilation)(h, masks[-1]))
        logits.append(b.region_conv(CLASSES, 1, name=f"stage{number}")(h, masks[-1]))
    return cg.Network(x, logits, loss="cross_entropy")


def segment(net: cg.Network, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's class according to the last stage that it reached, and that stage's index."""
    logits, *later = net.predict(images) if isinstance(net.y, list) else [net.predict(images)]
    exits = np.zeros_like(logits[:, 0], np.uint8)
    for stage in later:
        reached = stage.any(axis=1)
        np.copyto(logits, stage, where=reached[:, None])
        exits += reached
    return logits.argmax(axis=1), exits


def seconds_per_image(net: cg.Network, images: np.ndarray) -> float:
    start = time.perf_counter()
    segment(net, images)
    return (time.perf_counter() - start) / len(images)


def shapes(count: int, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Noisy images, and their labels: 0 for the background, 1 in a disc and 2 in a square."""
    labels = np.zeros((count, size, size), np.int32)
    rows, columns = np.ogrid[:size, :size]
    for sample in labels:
        for _ in range(size**2 // 600):
            down, across = abs(rows - rng.uniform(0, size)), abs(columns - rng.uniform(0, size))
            kind, radius = rng.integers(1, 3), rng.uniform(4, 9)
            distance = np.hypot(down, across) if kind == 1 else np.maximum(down, across)
            if not sample[distance < radius + 2].any():
                sample[distance < radius] = kind
    return ((labels > 0) + rng.normal(0, 0.3, labels.shape))[:, None].astype(np.float32), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--size", type=int, default=48, help="of the training images; test images are twice that")
    parser.add_argument("--threshold", type=float, default=0.98, help="the probability at which a pixel leaves")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for the picture")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    images, labels = shapes(BATCH * args.steps, args.size, np.random.default_rng(0))
    test_images, truth = shapes(8 * BATCH, 2 * args.size, np.random.default_rng(1))

    b = cg.Builder(args.device, seed=0)
    networks = {"dense": dense_network(b, args.size), "cascade": cascade(b, args.size, args.threshold)}
    for name, net in networks.items():
        net.init_hidden_layers(cg.Adam(cg.Warmup(cg.Cosine(2e-3, args.steps), 20)))
        net.fit(images, [labels] * len(STAGES) if name == "cascade" else labels, epochs=1)
        net.resize(test_images[:BATCH].shape)  # so that both are tuned for the size that is timed

    # They take turns, so that a busy moment slows both.
    rounds = [[seconds_per_image(net, test_images) for net in networks.values()] for _ in range(7)]
    panels = {"input": test_images[0] / 2 + 0.25, "truth": COLOURS.T[:, truth[0]]}
    for (name, net), seconds in zip(networks.items(), np.min(rounds, axis=0), strict=True):
        found, exits = segment(net, test_images)
        right = found == truth
        accuracy = f"{right.mean():.2%} of all pixels right, {right[truth > 0].mean():.2%} of those in shapes"
        print(f"{name}: {accuracy}, {1000 * seconds:.2f} ms an image")
        panels[name] = COLOURS.T[:, found[0]]
    for stage in range(len(STAGES)):
        print(f"  {np.mean(exits == stage):.1%} of the pixels leave at stage {stage + 1}")

    panels["exit stage, dark to light"] = exits[:1] / (len(STAGES) - 1)
    labelled({label: picture(pixels, zoom=2) for label, pixels in panels.items()}).save(args.out / "cascade.png")
    print(f"Wrote {args.out / 'cascade.png'}")


if __name__ == "__main__":
    main()
