"""Runs the demo, or `-m MODULE`, as Python would, but on the simulated GPU and at tiny sizes."""

import runpy
import sys
from functools import partial
from pathlib import Path
from unittest import mock

from tests.gpu_check import counting
from tests.simulated_gpu import simulate

# The others fit only 28x28.
SIDES = {"digits": 9, "photo": 9, "dense": 6, "region": 24, "unet": 8, "unet-3d": 4}
SIDES |= {"monai_unet_3d": 32, "monai_basic_unet_2d": 32, "monai_segresnet_3d": 16}


def plans_of_a_search(network) -> int:
    """How many fused problems have a first engine that must be compiled. None is, here."""
    from cudnngraph.backends.cuda.convolution.shelf import Shelf
    from cudnngraph.runtime.tuning.trial import anonymous
    from tests.cuda.lowerings import NO_LIMIT, backend_of, passes

    with mock.patch.object(Shelf, "stock", autospec=True) as stock:
        backend_of(network).prepare([(anonymous(step), None) for step in passes(network)], NO_LIMIT)
    shelf, problems = stock.call_args.args
    return sum(engine.compiles for problem in problems for engine in shelf(problem)[:1])


def run_benchmarks() -> int:
    """PyTorch stays on the CPU, and neither compiles nor captures: only the warm-up of a capture is rehearsed."""
    import torch

    from benchmarks import gpu, gpu_rows, timing

    def tiny(name, handle, dtype, build=gpu_rows.build):
        network, side = build(name, handle, dtype), SIDES.get(name, 28)
        counting.record(plans_of_a_search(network))
        network.resize([(1, dims[1], *[side] * len(dims[2:])) for dims in network._lowering.input_dims])
        network.init_workspace = partial(network.init_workspace, search="heuristic")  # the demo rehearses measuring
        return network

    def warmed_up(step):
        step()
        return step

    torch.compile = lambda function, **options: function
    gpu_rows.build, gpu.captured, gpu.TORCH_DEVICE = tiny, warmed_up, "cpu"
    gpu.BURST = gpu.ROUNDS = 1
    timing.SECONDS_PER_TURN = timing.PAUSE = 0
    return gpu.main()


def run_demo(script: Path) -> None:
    sys.path.insert(0, str(script.parent))
    import denoise

    whole = denoise.photograph
    denoise.photograph = lambda name: whole(name)[:, :64, :64]
    denoise.BATCH, denoise.PATCH = 1, 8
    denoise.main()


def run(arguments: list[str]) -> object:
    """Gives what `sys.exit` takes."""
    sys.argv = arguments[1:] if arguments[0] == "-m" else arguments
    if sys.argv[0] == "benchmarks.gpu":
        return run_benchmarks()
    if sys.argv[0].endswith("denoise.py"):
        return run_demo(Path(sys.argv[0]))
    try:
        runpy.run_module(sys.argv[0], run_name="__main__")
    except SystemExit as stop:  # it must not skip the checks at the end of the simulation
        return stop.code
    return None


if __name__ == "__main__":
    counting.count_builds()
    with simulate():
        status = run(sys.argv[1:])
    sys.exit(status)
