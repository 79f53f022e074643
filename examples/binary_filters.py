"""Train one Fashion-MNIST classifier with real filters and one with Darknet's binary filters, and draw both."""

import argparse
import math
from pathlib import Path

import fashion_mnist
from panels import labelled

import cudnngraph as cg

BATCH = 100


def classifier(b: cg.Builder, binary: bool) -> cg.Network:
    x = b.input((BATCH, 1, 28, 28))
    h = b.activation()(b.conv(16, 7, stride=2, padding=3, binary=binary, name="first")(x))
    h = b.activation()(b.conv(32, 4, stride=2, padding=1, binary=binary)(h))
    return cg.Network(x, b.conv(10, 7, binary=binary)(h), loss="cross_entropy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", default=fashion_mnist.DEBIAN_FOLDER, help="the IDX files' folder")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for the filter sheet")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    images, labels = fashion_mnist.read(args.data, "train")
    test_set = fashion_mnist.read(args.data, "t10k")

    sheets = {}
    for kind in ("real", "binary"):
        net = classifier(cg.Builder(args.device, seed=0), binary=kind == "binary")
        net.init_hidden_layers(cg.Adam(cg.Cosine(5e-3, args.epochs * math.ceil(len(images) / BATCH)), l2=1e-4))
        net.fit(images, labels, epochs=args.epochs)
        accuracy = net.evaluate(*test_set, metrics=["accuracy"])["accuracy"]
        print(f"Test accuracy with {kind} filters: {accuracy:.2%}", flush=True)
        sheets[f"{kind}, {accuracy:.1%}"] = cg.draw_filters(net.layer("first"), zoom=10)

    labelled(sheets).save(args.out / "binary_filters.png")
    print(f"Wrote {args.out / 'binary_filters.png'}")


if __name__ == "__main__":
    main()
