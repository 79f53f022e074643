"""Time this checkout beside another, such as a release, taking turns: python -m benchmarks.beside PYTHON FOLDER.

PYTHON is that of the other's environment, and FOLDER its checkout.
"""

import argparse
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from .rows import INFERENCE, TRAINING
from .shapes import SHAPES
from .timing import PAUSE, SECONDS_PER_TURN

ROWS = (*TRAINING, *(f"{name} inference" for name in INFERENCE), *SHAPES)

# Each side runs this with its own library and these workloads, and gives its least time whenever it is asked.
CONTENDER = f"""
import sys, time
import cudnngraph as cg
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from benchmarks import rows, shapes, workloads

row, b = sys.argv[1], cg.Builder("cpu", seed=0)
if row.endswith(" inference"):
    name = row.removesuffix(" inference")
    net = rows.TRAINING[name](b, dims=rows.INFERENCE[name])
    x = workloads.batch(net)[0]
    run = lambda: net.predict(x)
else:
    net = (rows.TRAINING | shapes.SHAPES)[row](b)
    batch = workloads.batch(net)
    net.init_hidden_layers()
    net.init_workspace(cache=False)
    run = lambda: float(net.train_step(*batch))
while True:
    times = []
    while sum(times) < {SECONDS_PER_TURN} or len(times) < 3:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    print(min(times), flush=True)
    if not sys.stdin.readline():
        break
"""


def least_seconds(row: str, sides: list[tuple[str, Path]], rounds: int) -> list[float]:
    with ExitStack() as stack:
        contenders, best = [], []
        for python, folder in sides:  # one at a time, as each tunes itself first
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
            contenders.append(
                stack.enter_context(subprocess.Popen([python, "-c", CONTENDER, row], cwd=folder, **pipes))
            )
            best.append(float(contenders[-1].stdout.readline()))
        for _ in range(rounds):
            for index, contender in enumerate(contenders):
                time.sleep(PAUSE)
                contender.stdin.write("\n")
                best[index] = min(best[index], float(contender.stdout.readline()))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.beside", description=__doc__)
    parser.add_argument("python")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--rounds", type=int, default=8)
    options = parser.parse_args()
    sides = [(sys.executable, Path(__file__).parents[1]), (options.python, options.folder)]
    print("| workload | this, ms | the other, ms | ratio |\n|---|--:|--:|--:|")
    for row in options.only:
        own, other = least_seconds(row, sides, options.rounds)
        print(f"| {row} | {own * 1e3:.2f} | {other * 1e3:.2f} | {own / other:.3f} |", flush=True)


main()
