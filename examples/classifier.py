"""gocunets' classifier, three strided and dilated convolutions and an output layer, on Fashion-MNIST."""

import argparse
import math
from pathlib import Path

import fashion_mnist

import cudnngraph as cg

BATCH = 100


def classifier(b: cg.Builder) -> cg.Network:
    h = x = b.input((BATCH, 1, 28, 28))
    for padding in (6, 4, 4):  # 28 -> 16 -> 8 -> 4 pixels a side
        h = cg.VanillaModule(b, 20, 4, stride=2, dilation=3, padding=padding)(h)
    return cg.Network(x, cg.OutputModule(b, 10, 4)(h), loss="cross_entropy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", default=fashion_mnist.DEBIAN_FOLDER, help="the IDX files' folder")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    images, labels = fashion_mnist.read(args.data, "train")

    net = classifier(cg.Builder(args.device, seed=0))
    print(net.summary(), flush=True)
    net.init_hidden_layers(cg.Adam(cg.Cosine(5e-3, args.epochs * math.ceil(len(images) / BATCH)), l2=1e-4))
    net.fit(images, labels, epochs=args.epochs, metrics=["accuracy"])

    scores = net.evaluate(*fashion_mnist.read(args.data, "t10k"), metrics=["accuracy"])
    print(f"Test accuracy: {scores['accuracy']:.2%}")


if __name__ == "__main__":
    main()
