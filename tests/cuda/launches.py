"""Counts what one training step of each workload puts on the simulated GPU: python -m tests.cuda.launches"""

import sys

import cudnngraph as cg
from benchmarks import workloads
from cudnngraph.core.wording import table
from tests.cuda.lowerings import pins
from tests.simulated_gpu import can_compile_engines, simulate

# Each pass takes the first of these lowerings that it can have, and else the baseline.
COLUMNS = {
    "baseline": (),
    "fused": ("fused",),
    "merged": ("merged",),
    "merged and fused": ("merged+fused", "merged", "fused"),
}


def count(workload: str, lowerings: tuple[str, ...]) -> tuple[int, int, int]:
    """Our kernels and memsets, cuDNN's calls, and the graph launches that run them."""
    with simulate() as gpu:
        net = workloads.build(workload, cg.Builder("cuda", seed=0))
        net.init_hidden_layers()
        net.init_workspace(search="heuristic", pin=pins(net, *lowerings))
        gpu.reset_counts()
        net.train_step(*workloads.batch(net))
        calls = sum(times for label, times in gpu.replayed.items() if label.startswith("cudnn"))
        return gpu.replayed.total() - calls, calls, gpu.counts.graph_launches


def main() -> None:
    if not can_compile_engines():
        sys.exit("The fused columns need a libcuda.so.1, such as cuda-compat's, on LD_LIBRARY_PATH.")
    rows = [("workload", *COLUMNS, "graph launches")]
    for workload in sys.argv[1:] or workloads.WORKLOADS:
        counts = [count(workload, lowerings) for lowerings in COLUMNS.values()]
        rows.append((workload, *(f"{ours} + {calls}" for ours, calls, _ in counts), str(counts[0][2])))
    print(table(rows, "<" + ">" * (len(COLUMNS) + 1)))
    print("Each is our kernels + cuDNN's calls.")


if __name__ == "__main__":
    main()
