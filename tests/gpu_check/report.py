"""The outcomes as Markdown."""

import re
from collections.abc import Sequence

from tests.gpu_check.running import Outcome

TITLE = "# GPU check"
REHEARSAL_TITLE = "# Rehearsal: the GPU was SIMULATED, PyTorch ran on the CPU, and no timing is shown"

MOST_LINES = 400  # of one step's output; the middle is left out
TIMING = re.compile(r"\d[\d.]*( ?[mµu]?s| a second|x)\b")
GPU_NAME = re.compile(r"NVIDIA [AH]100")


def report(titles: Sequence[str], outcomes: Sequence[Outcome], rehearsal: bool) -> str:
    rows = [f"| {each.title} | {each.verdict} | {each.seconds:.0f}s |" for each in outcomes]
    rows += [f"| {title} | not run | |" for title in titles[len(outcomes) :]]
    parts = [REHEARSAL_TITLE if rehearsal else TITLE, "\n".join(["| step | outcome | took |", "|---|---|--:|", *rows])]
    parts += [f"## {each.title}: {each.verdict}\n\n````\n{_shortened(each.output)}\n````" for each in outcomes]
    text = "\n\n".join(parts) + "\n"
    return GPU_NAME.sub(r"simulated \g<0>", TIMING.sub("(untimed)", text)) if rehearsal else text


def _shortened(output: str) -> str:
    lines = output.rstrip().splitlines()
    if len(lines) > MOST_LINES:
        lines[MOST_LINES // 2 : -MOST_LINES // 2] = [f"... {len(lines) - MOST_LINES} lines are left out ..."]
    return "\n".join(lines)
