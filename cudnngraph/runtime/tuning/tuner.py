"""Choosing an algorithm for each pass: by pin, from the cache, by measurement, or by the back end's rule."""

import functools
import hashlib
import time
import weakref
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace

from ...backends.interface import Algorithm, Backend, WholeStep
from ...core.errors import ArgumentError, DeviceError, blaming
from ...core.flags import Direction, Math
from ...core.version import VERSION
from ...core.wording import show_bytes, show_names
from ...graph.steps import ConvPass, Step
from ...system.progress import progress_bar
from .cache import Cache
from .contest import contest
from .crashes import Crash, Crashes, watching
from .report import Candidate, Choice, ChoiceSource, Report
from .settings import Pins, Search, Settings
from .step_trial import LAYER_BY_LAYER
from .trial import anonymous, precision

Problem = ConvPass | WholeStep

WHOLE = ("network", Direction.TRAIN_STEP)  # the schedule's place in reports and pins

BUDGET_SECONDS = 120  # passes that are left by then take the heuristic choice
MAX_REMEMBERED = 32  # problems of other shapes than the tuned one. An algorithm may hold much memory.
AHEAD = 24  # passes that the back end is told of at once, so that it can compile for them side by side

OWN_SEARCH = Algorithm("the device's own search")  # it runs kernels too
UNCHECKED = "Not checked against the reference: {} of {} passes, which take the device's first guess."
NO_BFLOAT16 = 'math="bfloat16" changes nothing: this device has no such kernels.'
NOT_TAKEN = 'math="bfloat16" changes nothing: no pass takes a kernel that rounds to it.'


@dataclass(frozen=True)
class Decision:
    algorithm: Algorithm
    source: ChoiceSource
    candidates: Sequence[Candidate]
    guessed: bool = False  # neither checked nor asked for
    overdue: bool = False  # guessed for lack of time


class Tuner:
    """`tune` may time things. `algorithm` never does, and serves any shape."""

    def __init__(self, backend: Backend, settings: Settings, spare_bytes: int) -> None:
        self._backend = backend
        self._settings = settings
        self._limit = spare_bytes if settings.limit is None else min(settings.limit, spare_bytes)
        self._cache = Cache() if settings.cache and settings.search is Search.MEASURE else None
        self._device = f"cudnngraph {VERSION}; {backend.fingerprint}"
        self._crashes = Crashes(self._device)
        self._chosen: dict[object, str] = {}
        self._tuned: dict[tuple[ConvPass, str], Algorithm] = {}  # finding one again could mean compiling it
        self._notes: list[str] = []
        self.overdue: set[tuple[str, Direction]] = set()  # the passes that took a guess, as the time had run out
        self._recall_pass = functools.lru_cache(MAX_REMEMBERED)(
            functools.partial(backend.recall, workspace_limit=self._limit)
        )
        # Through a proxy, or the algorithms' memory would wait for the cycle collector.
        self._untimed = functools.lru_cache(MAX_REMEMBERED)(functools.partial(Tuner._quickly, weakref.proxy(self)))

    def tune(self, steps: Sequence[Step], arena_bytes: int, saved: Pins, trains: bool = True) -> Report:
        """Choose for every pass among `steps`. `saved` choices hold like pins, where they still can."""
        passes = [step for step in steps if isinstance(step, ConvPass)]
        deadline = time.monotonic() + BUDGET_SECONDS
        decided: dict[Problem, Decision] = {}
        choices, guesses = [], []

        def choose(step: Problem, problem: Problem, slot: object) -> None:
            decision = self._pinned(step, problem, saved.get((step.layer, step.direction)))
            if not decision:
                if problem not in decided:
                    in_time = slot == WHOLE or time.monotonic() < deadline  # one contest, which may gain most
                    decided[problem] = self._search(step, problem, in_time)
                decision = decided[problem]
            self._chosen[slot] = decision.algorithm.name
            if isinstance(problem, ConvPass):
                self._tuned[problem, decision.algorithm.name] = decision.algorithm
            choices.append(_choice(step, decision))
            guesses.extend([step] * decision.guessed)
            if decision.overdue:
                self.overdue.add((step.layer, step.direction))

        self._check_pins_exist([*((step.layer, step.direction) for step in passes), WHOLE])
        with progress_bar("tuning", len(passes)) as advance:
            for index, step in enumerate(passes):
                if index % AHEAD == 0:
                    coming = (each for each in passes[index : index + AHEAD] if anonymous(each) not in decided)
                    self._announce(coming, saved, in_time=time.monotonic() < deadline)
                choose(step, anonymous(step), (step.layer, step.direction, step.group))
                advance(f"{step.layer} {step.direction}")
            self._announce((), saved, in_time=False)
            whole = self.whole(steps)
            if trains and (WHOLE in self._settings.pin or self._backend.schedules(whole)):
                choose(whole, whole, WHOLE)
        self._notes += [UNCHECKED.format(len(guesses), len(passes))] if guesses else []
        asked = any(step.group.math is Math.BFLOAT16 for step in passes)
        if asked and not any(each.bfloat16 for each in self._tuned.values()):
            self._notes.append(NOT_TAKEN if self._backend.rounds_to_bfloat16 else NO_BFLOAT16)
        if self._cache and any(each.source != "cached" for each in decided.values()):
            self._cache.prune()
            self._notes += [self._cache.problem] if self._cache.problem else []
        device = f"{self._backend.device}: {self._backend.description}"
        return Report(device, tuple(choices), arena_bytes, self._settings.limit, tuple(dict.fromkeys(self._notes)))

    def whole(self, steps: Sequence[Step]) -> WholeStep:
        algorithms = (self.algorithm(step) if isinstance(step, ConvPass) else None for step in steps)
        return WholeStep(WHOLE[0], tuple(steps), tuple(algorithms))

    def schedule(self, whole: WholeStep) -> Algorithm | None:
        """The one that was chosen, if it suits these steps too; None for layer by layer."""
        name = self._chosen.get(WHOLE, LAYER_BY_LAYER.name)
        return None if name == LAYER_BY_LAYER.name else self._usable(whole, name)

    def algorithm(self, step: ConvPass) -> Algorithm:
        problem, place = anonymous(step), (step.layer, step.direction)
        for name in (self._chosen.get((*place, step.group)), self._settings.pin.get(place)):
            if name and (algorithm := self._usable(problem, name)):
                return algorithm
        with _blaming(step):
            return self._untimed(problem).algorithm

    def _announce(self, steps: Iterable[ConvPass], saved: Pins, in_time: bool) -> None:
        coming: list[tuple[ConvPass, str | None]] = []
        for step in steps:
            problem, place = anonymous(step), (step.layer, step.direction)
            known = [] if step.deterministic else self._stored(problem)
            name = self._settings.pin.get(place) or saved.get(place) or (known[0].algorithm if known else None)
            if name or (in_time and self._settings.search is Search.MEASURE and not step.deterministic):
                coming.append((problem, name))
        self._backend.prepare(coming, self._limit)

    def _check_pins_exist(self, places: Sequence[tuple[str, Direction]]) -> None:
        for layer, direction in self._settings.pin:
            if (layer, direction) not in places:
                known = show_names(f"({layer}, {direction})" for layer, direction in places)
                raise ArgumentError(
                    f'pin names the {direction} pass of "{layer}", which is not run. There are: {known}.'
                )

    def _pinned(self, step: Problem, problem: Problem, saved: str | None) -> Decision | None:
        asked = self._settings.pin.get((step.layer, step.direction))
        name = asked or saved
        if not name:
            return None
        if algorithm := self._usable(problem, name):
            return Decision(algorithm, "pinned", [Candidate(name, algorithm.workspace_bytes)])
        known = self._recall(problem, name)
        reason = self._objection(problem, known) if known else "there is no such algorithm for it"
        if asked:
            offered = show_names(each.name for each in self._offers(problem, False))
            raise ArgumentError(
                f'"{step.layer}" {step.direction} cannot be pinned to {name}: {reason}. There are: {offered}.'
            )
        self._notes.append(f"{step.layer} {step.direction} was saved with {name}, but is tuned again: {reason}.")
        return None

    def _search(self, step: Problem, problem: Problem, in_time: bool) -> Decision:
        try:
            with _blaming(step):
                if self._settings.search is Search.HEURISTIC:
                    return self._decide(problem, check=False)
                if decision := self._cached(problem):
                    return decision
                if not (in_time or problem.deterministic):  # whose choice must not follow the clock
                    self._notes.append(f"Tuning stopped after {BUDGET_SECONDS} s. Call init_workspace again to go on.")
                    return replace(self._decide(problem, check=False), overdue=True)
                with suppress(MemoryError):
                    return self._decide(problem, check=True)
                self._notes.append(f"There was no memory to try {step.layer} {step.direction}.")
                return self._decide(problem, check=False)
        except Crash as crash:
            raise self._crashes.record(step.layer, step.direction, crash) from None

    def _quickly(self, problem: Problem) -> Decision:
        return self._cached(problem) or self._decide(problem, check=False)

    def _stored(self, problem: Problem) -> list[Candidate]:
        candidates = self._cache.get(self._key(problem)) if self._cache else None
        return candidates if candidates and not candidates[0].rejected else []

    def _cached(self, problem: Problem) -> Decision | None:
        candidates = [] if problem.deterministic else self._stored(problem)
        if candidates and (algorithm := self._usable(problem, candidates[0].algorithm)):
            return Decision(algorithm, "cached", candidates)
        return None

    def _decide(self, problem: Problem, check: bool) -> Decision:
        """A deterministic pass goes by rule. The cache never chooses for it, and only spares it a second check."""
        measure = check and not problem.deterministic
        allowed: dict[str, Algorithm] = {}
        refused = []
        for each in self._searched(problem) if measure else self._offers(problem, False):
            if objection := self._objection(problem, each):
                failed = bool(self._failure(problem, each))
                refused.append(Candidate(each.name, each.workspace_bytes, None, objection, failed))
            else:
                allowed[each.name] = each
        candidates = [Candidate(each.name, each.workspace_bytes) for each in allowed.values()]
        by_layers = isinstance(problem, WholeStep) and not measure  # which is what schedules are checked against
        tries = check and allowed and not by_layers and (measure or self._stored(problem)[:1] != candidates[:1])
        if tries:
            candidates = contest(self._backend, problem, list(allowed.values()), timed=measure)
        candidates += refused
        if not candidates or candidates[0].rejected:
            raise DeviceError(self._nothing_works(problem, candidates))
        if tries and self._cache:
            self._cache.put(self._key(problem), candidates)
        source: ChoiceSource = "measured" if measure else "heuristic"
        return Decision(allowed[candidates[0].algorithm], source, candidates, guessed=not (check or by_layers))

    def _searched(self, problem: Problem) -> Sequence[Algorithm]:
        if reason := self._crashes.reason(problem.direction, OWN_SEARCH):
            self._notes.append(f"Fewer candidates were tried: {reason}.")
            return self._offers(problem, False)
        with watching(self._backend, OWN_SEARCH):
            return self._offers(problem, True)

    def _offers(self, problem: Problem, measure: bool) -> Sequence[Algorithm]:
        if isinstance(problem, WholeStep):
            return [LAYER_BY_LAYER, *self._backend.schedules(problem)]
        return self._backend.algorithms(problem, self._limit, measure)

    def _recall(self, problem: Problem, name: str) -> Algorithm | None:
        if isinstance(problem, WholeStep):
            return LAYER_BY_LAYER if name == LAYER_BY_LAYER.name else self._backend.recall_schedule(problem, name)
        return self._tuned.get((problem, name)) or self._recall_pass(problem, name)

    def _usable(self, problem: Problem, name: str) -> Algorithm | None:
        algorithm = self._recall(problem, name)
        return algorithm if algorithm and not self._objection(problem, algorithm) else None

    def _failure(self, step: Problem, algorithm: Algorithm) -> str | None:
        return algorithm.failure or self._crashes.reason(step.direction, algorithm)

    def _objection(self, step: Problem, algorithm: Algorithm) -> str | None:
        if failure := self._failure(step, algorithm):
            return failure
        if algorithm.workspace_bytes > self._limit:
            return f"needs {show_bytes(algorithm.workspace_bytes)} of workspace; the limit is {show_bytes(self._limit)}"
        if algorithm.tf32 and isinstance(step, ConvPass) and step.group.math is Math.STRICT:
            return "uses TF32, and math is strict"
        if step.deterministic and not algorithm.deterministic:
            return "is not deterministic"
        return None

    def _key(self, problem: Problem) -> str:
        text = repr(problem)
        if isinstance(problem, WholeStep):  # too long to read
            text = f"a training step with digest {hashlib.sha256(text.encode()).hexdigest()}"
        return f"{self._device}; limit {self._settings.limit}; {text}"

    def _nothing_works(self, step: Problem, candidates: Sequence[Candidate]) -> str:
        lines = [
            f"no algorithm can run it on {self._backend.description}.",
            *(f"  branch: {geometry}" for geometry in (step.group.branches if isinstance(step, ConvPass) else ())),
            *(f"  {each.algorithm}: {each.rejected}" for each in candidates),
            "Raise the workspace limit, relax math or deterministic, or run `cudnngraph doctor`.",
        ]
        return "\n".join(lines)


def _blaming(step: Problem) -> AbstractContextManager[None]:
    return blaming(f'the {step.direction} pass of "{step.layer}"')


def _choice(step: Problem, decision: Decision) -> Choice:
    algorithm = decision.algorithm
    return Choice(
        step.layer,
        step.direction,
        algorithm.name,
        algorithm.workspace_bytes,
        decision.candidates[0].seconds,
        decision.source,
        precision(step, algorithm),
        tuple(decision.candidates),
    )
