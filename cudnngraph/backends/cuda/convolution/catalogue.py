"""The tuner's candidates for a pass: a form, and an engine for each of its problems.

A name is the form and the engines, as "pad8+fused:eng7,eng7.2". The baseline form has no name, and one
engine that serves every problem is named once.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle, islice, takewhile

from ....core.errors import UnsupportedError
from ....core.flags import Math
from ....graph.steps import ConvData, ConvGroup, ConvPass, Step
from ...interface import Algorithm
from ..frame import Frame
from ..lowering import lower_step, scratch_bytes
from ..nvidia.cudnn import CudnnError, Handle, NotSupportedError
from ..nvidia.plans import Target
from .engines import DirectEngine, Engine, Search
from .forms import FORMS, Form, baseline, suits
from .problem import Problem
from .shelf import Build, Shelf

MOST_WASTED_COMPILATIONS = 3  # for one problem
MOST_APART_ELEMENTS = 2**20  # a larger data gradient fills the GPU by itself, and copies would crowd its cache
NO_ENGINE = "cuDNN has no engine for it"


@dataclass(frozen=True)
class Draft:
    """A step in one form, before it has engines."""

    form: Form
    problems: Sequence[Problem]
    scratch_bytes: int
    temporary_bytes: int  # at the start of the workspace


@dataclass(frozen=True)
class Recipe:
    draft: Draft
    engines: Mapping[Problem, Engine]


class Catalogue:
    def __init__(self, device: Handle | Target) -> None:
        self._handle = device if isinstance(device, Handle) else None
        self._graph_engines = Shelf(device)

    def prepare(self, coming: Sequence[tuple[ConvPass, str | None]], limit: int) -> None:
        """Compile, side by side, the fused plans that `recall` or else `algorithms` will ask for."""
        builds: dict[Problem, Build] = {}
        for step, name in coming:
            label, _, listed = (name or "").rpartition(":")
            for form in (replace(each, asymmetric=True) for each in FORMS.values() if each.fused):
                if (name is None or label == form.name) and suits(step, form):
                    with suppress(UnsupportedError):
                        draft = _draft(step, form)
                        for problem, engine in zip(draft.problems, cycle(listed.split(","))):
                            builds[problem] = functools.partial(
                                _build, step.group, engine, limit - draft.temporary_bytes
                            )
        self._graph_engines.stock(builds)

    def algorithms(self, step: ConvPass, limit: int, measure: bool) -> list[Algorithm]:
        """Only with `measure` is Find run, or an engine offered that must first be compiled."""
        plain = _draft(step, baseline(step))
        offers = [
            *(() if measure else self._precompiled(step, limit)),
            *self._searched(step.group, plain, limit, measure),
        ]
        for form in FORMS.values():
            if measure or not form.fused:
                with suppress(UnsupportedError):  # its copies would be too large to index
                    offers += self._planned(step, replace(form, asymmetric=True), limit, measure)
        if not any(not (each.failure or each.workspace_bytes) for each in offers):
            offers.append(_algorithm(plain, [DirectEngine(problem) for problem in plain.problems]))
        return list({each.name: each for each in offers}.values())

    def recall(self, step: ConvPass, name: str) -> Algorithm | None:
        label, _, listed = (name, "", "") if name in FORMS else name.rpartition(":")
        if label not in FORMS:
            return None
        names = listed.split(",")
        form = replace(FORMS[label], asymmetric=listed.startswith("eng"))
        with suppress(CudnnError, UnsupportedError):
            if not suits(step, form) or (form.fused and not form.asymmetric):
                return None
            draft = _draft(step, form)
            names *= len(draft.problems) if len(names) == 1 else 1
            engines = [self._named(step.group, form, *pair) for pair in zip(draft.problems, names, strict=False)]
            found = [engine for engine in engines if engine]
            if len(found) == len(draft.problems) and _name(form, found) == name:
                erratum = next((engine.erratum for engine in found if engine.erratum), None)
                return Algorithm(name, failure=erratum) if erratum else _algorithm(draft, found)
        return None

    def apart(self, step: Step, recipe: Recipe) -> Recipe:
        """With no branch adding to another's data gradient, if that is small and its engines allow."""
        if not isinstance(step, ConvData) or recipe.draft.form.fused or math.prod(step.dx.dims) > MOST_APART_ELEMENTS:
            return recipe
        draft, engines = _draft(step, replace(recipe.draft.form, apart=True)), dict(recipe.engines)
        with suppress(CudnnError):
            for problem in (each for each in draft.problems if each not in engines):
                chosen = recipe.engines[replace(problem, accumulates=not problem.accumulates)]
                same = self._named(step.group, draft.form, problem, chosen.name)
                if not same or (same.tf32, same.deterministic) != (chosen.tf32, chosen.deterministic):
                    return recipe
                same.prepare()
                engines[problem] = same
            return Recipe(draft, engines)
        return recipe

    def _named(self, group: ConvGroup, form: Form, problem: Problem, name: str) -> Engine | None:
        if form.asymmetric:
            return next((each for each in self._graph_engines(problem) if each.name == name), None)
        if name == DirectEngine.name:
            return DirectEngine(problem)
        return Search(self._handle, problem, group.math is Math.STRICT).named(name) if self._handle else None

    def _searched(self, group: ConvGroup, draft: Draft, limit: int, measure: bool) -> Iterator[Algorithm]:
        """From the perf-search API: the best algorithm for each branch, then the best that needs no workspace."""
        handle = self._handle
        if not handle:
            return
        search = functools.cache(lambda problem: Search(handle, problem, group.math is Math.STRICT))
        with suppress(CudnnError):  # which comes again below, to be reported
            if any(search(problem).erratum for problem in draft.problems):
                return

        def best(problem: Problem) -> Sequence[Engine]:
            return search(problem).found(limit) if measure else search(problem).guessed()

        yield from _offer(group, draft, best, limit, on_failure="search")
        lean = _offer(group, draft, lambda problem: search(problem).guessed(), 0)
        yield from (each for each in lean if not each.workspace_bytes)

    def _precompiled(self, step: ConvPass, limit: int) -> Iterator[Algorithm]:
        """The fused form is the best guess if cuDNN's own first choices for it compile nothing."""

        def leading(problem: Problem) -> Sequence[Engine]:
            return list(takewhile(lambda each: not (each.compiles or each.is_fallback), self._graph_engines(problem)))

        if suits(step, form := replace(FORMS["fused"], asymmetric=True)):
            draft = _draft(step, form)
            if all(each.fusion and each.fusion.is_classic for each in draft.problems):
                yield from _offer(step.group, draft, leading, limit)

    def _planned(self, step: ConvPass, form: Form, limit: int, measure: bool) -> Iterator[Algorithm]:
        """From the graph API: the first suggestion and, for the baseline, a few more."""
        if not suits(step, form):
            return
        draft, group = _draft(step, form), step.group
        is_baseline = form.name == baseline(step).name

        def suggested(problem: Problem) -> Sequence[Engine]:
            return [each for each in self._graph_engines(problem) if measure or not each.compiles]

        # That a mere variant has no engine is no news.
        label = "graph" if is_baseline else form.name if form.fused and not form.merged else None
        yield from _offer(group, draft, suggested, limit, on_failure=label)
        if is_baseline:
            yield from _offer(group, draft, suggested, limit, rank=1)
            yield from _offer(group, draft, lambda p: [each for each in suggested(p) if each.is_fallback], limit)


def _draft(step: ConvPass, form: Form) -> Draft:
    scratch = scratch_bytes(step)
    frame = Frame(scratch)
    lower_step(step, frame, form)
    return Draft(form, frame.problems, scratch, frame.workspace_used)


def _offer(
    group: ConvGroup,
    draft: Draft,
    ranking: Callable[[Problem], Sequence[Engine]],
    limit: int,
    rank: int = 0,
    on_failure: str | None = None,
) -> Iterator[Algorithm]:
    """The candidate with each problem's engine of that rank, if there is one, or a failure of that name."""
    try:
        engines = [_pick(group, ranking(each), limit - draft.temporary_bytes, rank) for each in draft.problems]
    except CudnnError as error:
        if on_failure:
            yield Algorithm(on_failure, failure=str(error))
        return
    if len(found := [engine for engine in engines if engine]) == len(engines):
        yield _algorithm(draft, found)


def _pick(group: ConvGroup, ranked: Sequence[Engine], room: int, rank: int) -> Engine | None:
    """Among those that the group's flags allow. If none fits the room, the first, for the tuner to refuse."""
    strict = group.math is Math.STRICT
    ranked = [each for each in ranked if not each.erratum]
    allowed = [e for e in ranked if not (strict and e.tf32) and (e.deterministic or not group.deterministic)]
    if ranked and not allowed:
        return None
    too_large, failures = list[Engine](), list[CudnnError]()

    def fitting() -> Iterator[Engine]:
        for engine in allowed:
            try:
                if engine.prepare() <= max(room, 0):
                    yield engine
                else:
                    too_large.append(engine)
            except CudnnError as error:
                failures.append(error)
            if engine.compiles and len(failures) + len(too_large) >= MOST_WASTED_COMPILATIONS:
                return

    if choices := list(islice(fitting(), rank + 1)) or too_large[:1]:
        return choices[-1]
    raise failures[0] if failures else NotSupportedError(NO_ENGINE)


def _build(group: ConvGroup, name: str, room: int, engines: Sequence[Engine]) -> None:
    """The engine of that name or, with none, as many as it takes to find one that fits."""
    _pick(group, [each for each in engines if name in ("", each.name)], room, rank=0)


def _name(form: Form, engines: Sequence[Engine]) -> str:
    names = [engine.name for engine in engines]
    listed = ",".join(names[:1] if len(set(names)) == 1 else names)
    return ":".join(filter(None, (form.name, listed))) or DirectEngine.name


def _family(problem: Problem, engine: Engine) -> str:
    """An engine under any setting. cuDNN numbers those of each kind of graph apart."""
    return f"{problem.direction.value} {'fused ' if problem.fusion else ''}{engine.name.partition('.')[0]}"


def _algorithm(draft: Draft, engines: Sequence[Engine]) -> Algorithm:
    return Algorithm(
        _name(draft.form, engines),
        draft.temporary_bytes + max((engine.prepare() for engine in engines), default=0),
        tf32=any(engine.tf32 for engine in engines),
        deterministic=all(engine.deterministic for engine in engines),
        engines=tuple(map(_family, draft.problems, engines)),
        recipe=Recipe(draft, dict(zip(draft.problems, engines, strict=True))),
    )
