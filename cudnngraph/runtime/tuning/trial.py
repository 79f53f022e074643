"""One convolution pass on random data, with the right answer beside it."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ...backends.interface import Algorithm, Backend, Memory, Segment, WholeStep
from ...backends.reference import ReferenceBackend
from ...core.flags import ActivationMode, DataType, Math
from ...graph.activations import Activation
from ...graph.operands import Dense, Operand, Output, Slot, map_operands, operands
from ...graph.steps import ConvData, ConvFilter, ConvForward, ConvPass
from ...interchange import arrays
from ...interchange.arrays import Array
from ...system.memory import SMALLER_DATA, require_room
from .bench import Bench
from .repeats import Repeats

# The relative L2 error above which a candidate counts as wrong.
TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "tf32": 3e-3, "float16": 5e-3, "bfloat16": 3e-2}

# The largest difference, over the largest right value, may be this many times that. It shows what the L2 error
# spreads too thin, such as a dropped border.
PEAK_ALLOWANCE = 2

# The batch repeats this many samples, so the reference need compute only those to check all of it.
DISTINCT_SAMPLES = 2
TRIAL_BYTES = 32  # of host memory for each of their elements: data, right answers and their temporaries
ACTIVE_SHARE = 0.25  # of a region convolution's pixels
CLUMP = 13  # pixels along each axis that are active together, as in real masks
MOST_SUMMED = 2**15  # positions at full size. No product is above 1, so a filter's gradient stays within float16.
MOST_GAIN = 1000  # on any of the data, for the same reason


def anonymous(step: ConvPass) -> ConvPass:
    """The problem alone, with no names or scalars: equal for passes that one algorithm serves equally well."""
    numbers = itertools.count()

    def renamed(operand: Operand) -> Operand:
        name = str(next(numbers))
        return (
            Slot(name, operand.dims, operand.dtype)
            if isinstance(operand, Slot)
            else Dense(name, operand.dims, operand.dtype)
        )

    if isinstance(step, ConvFilter):
        weights, biases = (
            tuple(each and Output(each.array) for each in outputs) for outputs in (step.weights, step.biases)
        )
        step = dataclasses.replace(step, weights=weights, biases=biases)
    return dataclasses.replace(map_operands(step, renamed), layer="")


def precision(step: ConvPass | WholeStep, algorithm: Algorithm) -> str:
    parts = step.algorithms if isinstance(step, WholeStep) else (algorithm,)
    if any(each and each.bfloat16 for each in parts):
        return "bfloat16"
    return "tf32" if algorithm.tf32 else str(_slots(step)[0].dtype)


def _slots(step: ConvPass | WholeStep) -> list[Slot]:
    return [each for each in operands(step.steps if isinstance(step, WholeStep) else step) if isinstance(each, Slot)]


class Trial:
    def __init__(self, backend: Backend, step: ConvPass) -> None:
        self._step = step
        random = np.random.default_rng(0)
        batch = step.group.branches[0].batch
        distinct = min(batch, DISTINCT_SAMPLES)
        self._picks = random.permutation(batch) % distinct
        self._repeats = repeats = Repeats(step)
        elements = (
            math.prod(each.dims[1:]) * (distinct if isinstance(each, Slot) else repeats.drawn_dims(each, 1)[0])
            for each in operands(step)
        )
        require_room("a trial", TRIAL_BYTES * sum(elements), SMALLER_DATA)
        data = _random_inputs(step, repeats, distinct, random)
        results = _reference_results(step, repeats, np.bincount(self._picks), data)
        self._largest = {result: float(np.abs(values).max()) for result, values in results.items()}
        self._wanted = {result: repeats.widened(result, values) for result, values in results.items()}
        self._bench = Bench(backend, step)
        for operand, array in data.items():
            self._bench.write(operand, repeats.widened(operand, array), self._rows_of(operand))

    def compile(self, algorithm: Algorithm, workspace: Memory) -> Segment:
        self._bench.spoil_temporaries(workspace.slice(0, algorithm.workspace_bytes))
        return self._bench.compile(algorithm, workspace)

    def tolerance(self, algorithm: Algorithm) -> float:
        """Where they may be rounded to bfloat16, the data are of that type already, so it excuses no error."""
        return TOLERANCES[precision(self._step, dataclasses.replace(algorithm, bfloat16=False))]

    def error(self, segment: Segment, run: Callable[[Segment], None] = operator.call) -> float:
        """Run a candidate, and give the worst relative error among its results, in L2 or at its peak."""
        for result in self._wanted:
            self._bench.spoil(result)
        run(segment)
        return max(map(self._error, self._wanted))

    def _error(self, result: Operand) -> float:
        missed = whole = peak = 0.0
        for part, got in self._bench.read(result):
            wanted = self._wanted[result][self._rows_of(result)[part]]
            whole = math.hypot(whole, np.linalg.norm(wanted))
            with np.errstate(all="ignore"):
                difference = np.subtract(got, wanted, out=wanted)
                missed = math.hypot(missed, np.linalg.norm(difference))
            peak = max(peak, float(difference.max()), -float(difference.min()))
        largest = PEAK_ALLOWANCE * self._largest[result]
        return max(missed / max(whole, 1e-30), peak / max(largest, 1e-30)) if math.isfinite(missed) else math.inf

    def _rows_of(self, operand: Operand) -> Array:
        return self._picks if isinstance(operand, Slot) else self._repeats.rows(operand)


def _random_inputs(step: ConvPass, repeats: Repeats, batch: int, random: np.random.Generator) -> dict[Operand, Array]:
    masks = (step.mask, step.keep if isinstance(step, ConvData) else None)
    dtype, results = _slots(step)[0].dtype, step.writes
    if dtype is DataType.FLOAT32 and step.group.math is Math.BFLOAT16:
        dtype = DataType.BFLOAT16
    data: dict[Operand, Array] = {}
    for operand in operands(step):
        if operand in results:
            continue
        dims, terms = repeats.drawn_dims(operand, batch), math.prod(operand.dims[1:])
        values: Array = random.random(dims, np.float32)
        if operand in masks:
            values = _clumps(values)
        else:
            # Off centre, so that no sum cancels to nothing.
            values = (values - 0.45) / (1 if isinstance(operand, Slot) else math.sqrt(terms))
        if isinstance(step, ConvForward) and operand in step.weights and (bend := _bend(step.activation)):
            values = (values - 0.05 / math.sqrt(terms)) * 12 * bend  # sums centred on 0, and spread by `bend`
        elif isinstance(step, ConvData) and operand == step.activated:
            values = _outputs_of(step.activation, values, dtype)
        elif isinstance(step, ConvFilter) and operand in (step.x, step.dy):
            positions = max(math.prod(each.dims) // each.dims[1] for each in (step.x, step.dy))
            values *= min(1, math.sqrt(MOST_SUMMED / positions))
            values *= _heavy_edges(dims) if operand == step.dy else 1
        data[operand] = arrays.decode(arrays.encode("trial data", values, dtype), dtype)
    if step.mask and isinstance(step, ConvData | ConvFilter):
        data[step.dy] = data[step.dy] * data[step.mask]
    return data


def _bend(activation: Activation) -> float | None:
    """How far from 0 values must get to show all of its shape, if that matters."""
    if activation.mode in (ActivationMode.IDENTITY, ActivationMode.RELU, ActivationMode.LEAKY):
        return None
    return min(activation.coefficient, MOST_GAIN) if activation.mode is ActivationMode.CLIPPED_RELU else 1


def _outputs_of(activation: Activation, values: Array, dtype: DataType) -> Array:
    """Many of a ReLU's lie on its kinks, so the slope there matters."""
    values[np.abs(values) < 0.1] = 0
    if activation.mode is not ActivationMode.CLIPPED_RELU or activation.coefficient > MOST_GAIN:
        return values
    ceiling = activation.coefficient
    stored = arrays.decode(arrays.encode("trial data", np.array([ceiling]), dtype), dtype)[0]
    # Not one that 16 bits round down, which the reference would take for a value below the ceiling.
    return np.where(values > 0.35, ceiling if stored >= ceiling else 1.01 * ceiling, values * ceiling)


def _heavy_edges(dims: Sequence[int]) -> Array:
    """Weights that give each border an eighth of a sum over positions, in which it would otherwise be lost."""
    weights = np.ones(dims[2:], np.float32)
    for axis, size in enumerate(dims[2:]):
        np.moveaxis(weights, axis, 0)[[0, -1]] = min(max(1, size / 8), MOST_GAIN)
    return weights


def _clumps(chances: Array) -> Array:
    """A mask of the same shape, never empty, in which each clump goes by the chance of its first pixel."""
    sides = (1, 1, *(min(CLUMP, -(-size // 4)) for size in chances.shape[2:]))
    clumped = chances[
        np.ix_(*(np.arange(size) // side * side for size, side in zip(chances.shape, sides, strict=True)))
    ]
    return np.asarray(clumped <= np.quantile(clumped, ACTIVE_SHARE), np.float32)


def _reference_results(
    step: ConvPass, repeats: Repeats, counts: Array, data: Mapping[Operand, Array]
) -> dict[Operand, Array]:
    """A slot's result for each distinct sample; a parameter gradient's for the batch, which has `counts` of each."""
    reference = ReferenceBackend()
    bench = Bench(reference, repeats.narrow_step)
    run = bench.compile(Algorithm("numpy"), reference.allocate(0))
    found: dict[Operand, list[Array]] = {result: [] for result in step.writes}
    narrow = {operand: repeats.folded(operand, array) for operand, array in data.items()}
    for sample in range(len(counts)):
        for operand, array in narrow.items():
            rows = np.array([sample]) if isinstance(operand, Slot) else np.arange(len(array))
            bench.write(repeats.narrow(operand), array, rows)
        run()
        for result, samples in found.items():
            samples.append(np.concatenate([values for _, values in bench.read(repeats.narrow(result))]))
    return {
        result: np.concatenate(samples)
        if isinstance(result, Slot)
        else np.tensordot(counts, samples, 1).astype(samples[0].dtype)
        for result, samples in found.items()
    }
