"""Choose an algorithm for each layer and pass of a model afresh, and show the report."""

import argparse
import dataclasses
import json
from typing import Any

from ..backends import cuda
from ..core.wording import show_bytes, table
from ..modules import saved
from ..runtime.target import TargetPlan
from ..runtime.tuning.report import Report
from . import arguments

NO_TIMINGS = "Experimental: nothing ran, so there are no timings. The engines are those that cuDNN's heuristics rank."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    where = parser.add_mutually_exclusive_group()
    arguments.add_device(where)
    where.add_argument(
        "--target",
        type=str.lower,
        choices=cuda.targets(),
        help="(experimental) plan for a GPU that is not here; needs a CUDA extra, and times nothing",
    )
    parser.add_argument("--limit", metavar="SIZE", type=arguments.size, help="the most workspace, such as 256MiB")
    parser.add_argument("--json", action="store_true", help="print JSON, with every candidate")


def run(options: argparse.Namespace) -> None:
    if options.target:
        plan = saved.plan_for_target(options.model, options.target, options.limit)
        print(json.dumps(_plan_record(plan), indent=2) if options.json else _plan_text(plan))
    else:
        report = saved.tune_afresh(options.model, options.device, options.limit)
        print(json.dumps(_report_record(report), indent=2) if options.json else report)


def _report_record(report: Report) -> dict[str, Any]:
    return {"device": report.device, "workspace_bytes": report.workspace_bytes} | dataclasses.asdict(report)


def _plan_record(plan: TargetPlan) -> dict[str, Any]:
    return {
        "target": plan.target,
        "cudnn_version": plan.cudnn_version,
        "total_bytes": plan.total_bytes,
        "memory": plan.memory,
        **_report_record(plan.report),
        "notes": [*plan.report.notes, NO_TIMINGS],
    }


def _plan_text(plan: TargetPlan) -> str:
    engines = [
        (each.layer, each.direction, each.algorithm, each.precision, show_bytes(each.workspace_bytes))
        for each in plan.report.choices
    ]
    memory = [(part.replace("_", " "), show_bytes(nbytes)) for part, nbytes in plan.memory.items()]
    return "\n\n".join(
        [
            plan.report.device,
            table([("layer", "pass", "engine", "math", "workspace"), *engines], "<<<<>"),
            table([("memory for training", "size"), *memory, ("total", show_bytes(plan.total_bytes))], "<>"),
            "\n".join([*plan.report.notes, NO_TIMINGS]),
        ]
    )
