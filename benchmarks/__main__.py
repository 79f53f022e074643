"""Measure the cpu back end beside PyTorch, and print Markdown tables. Run nothing else meanwhile."""

import argparse
import os
import sys
from pathlib import Path

from .rows import TRAINING
from .shapes import SHAPES
from .timing import ROUNDS
from .zoo import MODELS

ROWS = (*TRAINING, *SHAPES, *MODELS)
SECTIONS = (
    "training",
    "bfloat16",
    "region",
    "shapes",
    "inference",
    "cores",
    "scaling",
    "memory",
    "tuning",
    "published",
)

# These spare PyTorch thousands of page faults a step. The C library reads them as the process starts.
MALLOC_SETTINGS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000", "MALLOC_TOP_PAD_": "268435456"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="the sections to run")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, metavar="NAME", help="the rows to run")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="the turns that each contender takes")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile: quicker, but not its best")
    parser.add_argument("--chart", type=Path, default=Path("out/speed.png"))
    parser.add_argument("--converted", type=Path, help="a folder that keeps the published networks between runs")
    options = parser.parse_args()
    if not MALLOC_SETTINGS.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, "-m", "benchmarks", *sys.argv[1:]], os.environ | MALLOC_SETTINGS)

    import torch

    from cudnngraph.backends.cpu import CpuBackend

    from . import chart, peer, published, sections

    torch.set_num_threads(options.threads)
    variants = [each for each in peer.VARIANTS if not (options.eager and each.compiled)]
    bench = sections.Bench(options.threads, variants, options.rows, options.rounds)
    hardware = f"{CpuBackend(options.threads).description}; PyTorch {torch.__version__}"
    print(f"{hardware}; FMA peak {bench.peak / 1e9:.0f} GFLOP/s")
    for section in options.only:
        rows = published.rows(bench, options.converted) if section == "published" else getattr(bench, section)()
        headings = next(rows)
        for index, row in enumerate(rows):
            if not index:
                print(f"\n| {' | '.join(headings)} |\n|---{'|--:' * (len(headings) - 1)}|")
            print(f"| {' | '.join(row)} |", flush=True)
    if bench.results:
        chart.draw(bench.results, hardware, options.chart)
        print(f"\nThe chart is in {options.chart}.")


main()
