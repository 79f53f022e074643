"""One encoder and two decoders, driven by hand through the gocunets lifecycle.

From the code of a Fashion-MNIST picture, one decoder redraws the picture and the other writes its class,
1 to 10, in Roman numerals.
"""

import argparse
from pathlib import Path

import fashion_mnist
import numpy as np
from panels import labelled, picture
from PIL import Image, ImageDraw, ImageFont

import cudnngraph as cg

BATCH = 20
BRANCHES = [16, 16]
NUMERALS = ("I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X")


class Encoder(cg.Module):
    def __init__(self, b: cg.Builder) -> None:
        super().__init__(b)
        self.stages = [
            cg.CompressionModule(b, BRANCHES, 4),  # 28 -> 14 pixels a side
            cg.CompressionModule(b, BRANCHES, 4),  # -> 7
            cg.NeutralModule(b, BRANCHES),
            cg.OutputModule(b, 16, 4),  # -> 4
        ]

    def call(self, x: cg.Value) -> cg.Value:
        for stage in self.stages:
            x = stage(x)
        return x


class Decoder(cg.Module):
    def __init__(self, b: cg.Builder) -> None:
        super().__init__(b)
        self.stages = [
            cg.NeutralModule(b, BRANCHES, dilations=[1, 3]),
            cg.NeutralModule(b, BRANCHES, 4, padding_offset=-3, dilations=[1, 3], transposed=True),  # 4 -> 7
            cg.DecompressionModule(b, BRANCHES, 4),  # -> 14
            cg.DecompressionModule(b, [4, 4], 4),  # -> 28
            cg.OutputModule(b, 1, 3, padding=1),
        ]

    def call(self, x: cg.Value) -> cg.Value:
        for stage in self.stages:
            x = stage(x)
        return x


def connect(module: cg.Module, x: cg.Tensor, dx: cg.Tensor | None, optimizer: cg.Adam) -> None:
    module.x, module.dx = x, dx
    dims = module.find_output_dims()
    module.y, module.dy = module.builder.tensor(dims), module.builder.tensor(dims)
    module.init_hidden_layers(optimizer)
    module.init_workspace()


def written(text: str) -> np.ndarray:
    page = Image.new("L", (28, 28))
    ImageDraw.Draw(page).text((14, 14), text, 255, ImageFont.load_default(18), anchor="mm")
    return np.asarray(page)[None] / np.float32(255)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", default=fashion_mnist.DEBIAN_FOLDER, help="the IDX files' folder")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for the picture")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    images, labels = fashion_mnist.read(args.data, "train")
    numerals = np.stack([written(text) for text in NUMERALS])

    b = cg.Builder(args.device, seed=0)
    optimizer = cg.Adam(cg.Cosine(3e-3, args.steps))
    encoder, painter, writer = Encoder(b), Decoder(b), Decoder(b)
    connect(encoder, b.tensor((BATCH, 1, 28, 28)), None, optimizer)
    connect(painter, encoder.y, encoder.dy, optimizer)
    connect(writer, encoder.y, encoder.dy, optimizer)
    writer.set_scalars(backward=(1, 1))  # it adds its dx to the painter's

    rng = np.random.default_rng(0)
    for step in range(1, args.steps + 1):
        chosen = rng.integers(len(images), size=BATCH)
        encoder.x.copy_from(images[chosen])
        encoder.forward()
        errors = []
        for decoder, wanted in ((painter, images[chosen]), (writer, numerals[labels[chosen]])):
            decoder.forward()
            error = decoder.y.numpy() - wanted
            decoder.dy.copy_from(2 * error / error.size)  # the gradient of the mean squared error
            decoder.backward()
            errors.append(np.mean(error**2))
        encoder.backward()
        for module in (encoder, painter, writer):
            module.update()
        if step % 500 == 0:
            print(f"step {step}: squared error {errors[0]:.4f} in the picture, {errors[1]:.4f} in the numeral")

    # To test on any number of pictures, put the same modules in a Network. It shares their weights.
    x = b.input(encoder.x.shape)
    code = encoder(x)
    images, labels = fashion_mnist.read(args.data, "t10k")
    painted, writing = cg.Network(x, [painter(code), writer(code)]).predict(images)
    nearest = np.argmin([((writing - numeral) ** 2).sum(axis=(1, 2, 3)) for numeral in numerals], axis=0)
    print(f"Test pictures: squared error {np.mean((painted - images) ** 2):.4f}")
    print(f"Test numerals: {np.mean(nearest == labels):.2%} are nearest to the right one")

    rows = {"input": images, "first decoder": painted, "second decoder": writing, "wanted": numerals[labels]}
    strips = ({label: picture(np.concatenate(row[:12], axis=-1), zoom=3)} for label, row in rows.items())
    labelled(*strips).save(args.out / "two_decoders.png")
    print(f"Wrote {args.out / 'two_decoders.png'}")


if __name__ == "__main__":
    main()
