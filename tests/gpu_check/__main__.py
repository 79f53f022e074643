"""Run all that needs a GPU, and write report.md to $OUT, or else to out/gpu-check."""

import argparse
import os
import sys
from pathlib import Path

from tests.gpu_check.report import report
from tests.gpu_check.running import run_all
from tests.gpu_check.steps import CACHE, ROOT, STAGE, stage, steps

parser = argparse.ArgumentParser(prog="python -m tests.gpu_check", description=__doc__)
parser.add_argument("--rehearse", action="store_true", help="run at tiny sizes on the simulated GPU")
rehearsal = parser.parse_args().rehearse

out = Path(os.environ.get("OUT") or ROOT / "out" / "gpu-check").resolve()
out.mkdir(parents=True, exist_ok=True)
# Apart from a real GPU's, so that the two cannot be confused.
products = out / "simulated" if rehearsal else out
products.mkdir(exist_ok=True)
stage()

environment = {
    "PYTHONPATH": os.pathsep.join(filter(None, (str(STAGE), os.environ.get("PYTHONPATH")))),
    "CUDNNGRAPH_CACHE_DIR": str(CACHE),
    "OPENBLAS_NUM_THREADS": "1",  # the tests run side by side
}
plan, outcomes = steps(products, rehearsal), []
for outcome in run_all(plan, STAGE, environment):
    outcomes.append(outcome)
    print(f"{outcome.title}: {outcome.verdict}", flush=True)
    (out / "report.md").write_text(report([step.title for step in plan], outcomes, rehearsal))
print(f"The report{' of this rehearsal on a simulated GPU' * rehearsal} is {out / 'report.md'}.")
sys.exit(not all(outcome.passed for outcome in outcomes))
