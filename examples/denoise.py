"""Train a dilated encoder/decoder for a minute, then denoise photographs that it has not seen."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import skimage
from panels import labelled, picture

import cudnngraph as cg

TRAINING = ("astronaut", "rocket", "immunohistochemistry", "camera", "brick", "gravel")
TESTING = ("chelsea", "coffee")
SIGMA = 25 / 255
BATCH, PATCH = 4, 48
RATE = 6e-3
EPOCHS = 6

Batches = Iterator[tuple[np.ndarray, np.ndarray]]


def denoiser(b: cg.Builder) -> cg.Network:
    noisy = b.input((BATCH, 3, PATCH, PATCH), name="noisy")
    centred = b.scale(2, shift=-1)(noisy)
    skip = cg.NeutralModule(b, [16, 16], name="stem")(centred)  # two branches, at dilations 1 and 2
    h = cg.CompressionModule(b, [16, 16], kernel=4, name="down")(skip)
    h = cg.NeutralModule(b, [16, 16], name="middle")(h)
    h = cg.DecompressionModule(b, [16, 16], kernel=4, name="up")(h, like=skip)
    h = cg.VanillaModule(b, 16, 3, padding=1, name="merge")(b.add()(h, skip))
    output = cg.OutputModule(b, 3, 3, padding=1, name="correction")
    correction = b.scale(SIGMA)(output(h))
    cg.rescale_filters(output.conv, 0)  # it learns faster if it starts by changing nothing
    return cg.Network(noisy, b.add(name="restored")(noisy, correction), loss="mse")


def photograph(name: str) -> np.ndarray:
    """(3, height, width), from 0 to 1."""
    pixels = np.atleast_3d(getattr(skimage.data, name)()).transpose(2, 0, 1) / np.float32(255)
    return np.broadcast_to(pixels, (3, *pixels.shape[1:]))


def add_noise(clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return clean + SIGMA * rng.standard_normal(clean.shape, np.float32)


def patches(photographs: list[np.ndarray], rng: np.random.Generator) -> Batches:
    """Endless (noisy, clean) batches. Turning the patches and shuffling their colours makes a few photographs many."""

    def patch() -> np.ndarray:
        whole = photographs[rng.integers(len(photographs))]
        top, left = (rng.integers(size - PATCH + 1) for size in whole.shape[1:])
        return np.rot90(whole[rng.permutation(3), top : top + PATCH, left : left + PATCH], rng.integers(4), (1, 2))

    while True:
        clean = np.stack([patch() for _ in range(BATCH)])
        yield add_noise(clean, rng), clean


def steps_per_second(net: cg.Network, batches: Batches, seconds: float) -> float:
    start, steps = time.perf_counter(), 0
    while time.perf_counter() < start + seconds or not steps:
        net.train_step(*next(batches))
        steps += 1
    net.builder.handle.synchronize()
    return steps / (time.perf_counter() - start)


def psnr(image: np.ndarray, clean: np.ndarray) -> float:
    return float(-10 * np.log10(np.mean((image - clean) ** 2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="how long to train")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for the model and the picture")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    net = denoiser(cg.Builder(args.device, seed=0))
    net.init_hidden_layers(cg.Adam(RATE / 10))
    print(net.init_workspace(limit="256MiB"), end="\n\n")

    # The first steps warm up at a low rate, and tell how many more will fit in the time.
    batches = patches([photograph(name) for name in TRAINING], np.random.default_rng(0))
    speed = steps_per_second(net, batches, 0.05 * args.seconds)
    steps = max(1, round(speed * 0.95 * args.seconds / EPOCHS))
    print(f"Training for {EPOCHS * steps} steps, at {speed:.0f} a second.", flush=True)
    net.init_hidden_layers(cg.Adam(cg.Warmup(cg.Cosine(RATE, EPOCHS * steps), 50), betas=(0.9, 0.99)))
    net.fit(batches, epochs=EPOCHS, steps_per_epoch=steps)

    print("\nPSNR at sigma 25, on photographs that it did not train on:")
    rng, gains, rows = np.random.default_rng(1), [], []
    for name in TESTING:
        clean = photograph(name)
        noisy = add_noise(clean, rng)
        restored = net.predict(noisy[None])[0]  # any size will do
        before, after = psnr(noisy, clean), psnr(restored, clean)
        print(f"  {name:8} {before:.2f} dB noisy, {after:.2f} dB restored")
        gains.append(after - before)
        panels = {f"noisy, {before:.1f} dB": noisy, f"restored, {after:.1f} dB": restored, "clean": clean}
        rows.append({label: picture(pixels) for label, pixels in panels.items()})
    print(f"Mean gain: {np.mean(gains):.2f} dB")

    net.save(args.out / "denoiser.safetensors")
    labelled(*rows).save(args.out / "denoise.png")
    print(f"Wrote denoiser.safetensors and denoise.png to {args.out}/")


if __name__ == "__main__":
    main()
