"""A graph of layers with its losses: the thing that is trained, saved and run."""

import dataclasses
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

from ..builder import Builder, Layer, Value
from ..builder.tracing import replay, trace
from ..core import checks
from ..core.errors import ArgumentError, StateError, blaming
from ..core.wording import show_names
from ..formats import checkpoint
from ..formats.folding import fold_batch_norm
from ..formats.model import ModelRecord
from ..graph.graph import Graph
from ..graph.losses import Loss, parse_losses
from ..graph.lowering import Lowering
from ..graph.optimizers import DEFAULT_OPTIMIZER, Rate, rate_at, with_rate
from ..interchange.arrays import Array
from ..runtime import edges
from ..runtime.batch import StepLoss
from ..runtime.handle import Handle, using
from ..runtime.lifecycle import Lifecycle, edge
from ..runtime.model import Model
from ..runtime.plan import gradient_steps
from ..runtime.plans import Plans
from ..runtime.probe import Difference, first_difference
from ..runtime.profile import Profile, profile
from ..runtime.selection import matching_parameters, rates_that_match, statistic_weight
from ..runtime.tensor import Tensor
from ..system.extras import import_extra
from ..system.files import as_path
from ..training import batches, inference, tiled
from ..training.fit import Fit
from ..training.ranks import Ranks
from . import recording
from .run_warnings import warn_of_raw_counts
from .state_dict import load_state_dict, state_dict
from .summary import summary

Values = Value | Sequence[Value]


class Network(Lifecycle):
    """Everything between `inputs` and `outputs`. Networks over the same layers share their weights.

    It owns its `x`, `dx`, `y`, `dy` and `target`; each is a list if the inputs, or the outputs, were.

    Args:
        inputs, outputs: A value or a list of them. Any value can be an input.
        loss: A name such as "mse", an object such as `cg.CrossEntropy(ignore=255)`, or a list with one or None
            for each output. Where there is none, the caller fills `dy`.
    """

    target = edge("target")
    _plans: Plans
    _fitting: threading.Thread | None = None

    def __init__(self, inputs: Values, outputs: Values, *, loss: Any = None) -> None:
        with blaming("network"):
            graph, values = trace(checks.as_list(inputs), checks.as_list(outputs))
            listed = isinstance(inputs, list | tuple), isinstance(outputs, list | tuple)
            self._start(graph, values, parse_losses(loss, len(graph.outputs)), *listed)

    @property
    def builder(self) -> Builder:
        """For extending the network with new layers."""
        return cast(Builder, self._values[self._lowering.graph.inputs[0]]._builder)

    def value(self, name: str) -> Value:
        """The output of the layer or module of that name, or an input: a place to cut or extend the network."""
        aliases = self._lowering.graph.aliases
        if found := self._values.get(aliases.get(checks.text("name", name), name)):
            return found
        raise ArgumentError(f'network: there is no value "{name}". There are: {show_names([*aliases, *self._values])}.')

    def layer(self, name: str) -> Layer:
        """The layer of that name, such as "encode.0" for a module's first branch."""
        layers = self._lowering.graph.layers
        if checks.text("name", name) not in layers:
            raise ArgumentError(f'network: there is no layer "{name}". There are: {show_names(layers)}.')
        return cast(Layer, self.builder._layers[name])

    @property
    def loss(self) -> Tensor | None:
        """The sum of the losses, as `forward` left it."""
        return self._plans.main.result(None) if any(self._lowering.losses) else None

    @property
    def losses(self) -> list[Tensor | None]:
        """The loss of each output."""
        main = self._plans.main
        return [main.result(index) if loss else None for index, loss in enumerate(main.lowering.losses)]

    @property
    def rate(self) -> float:
        """The rate of the next update. Setting a number or a schedule keeps the optimizer's state."""
        with self._planned() as plans:
            return plans.model.state.coming_rate() if plans.model.state else rate_at(DEFAULT_OPTIMIZER.rate, 0)

    @rate.setter
    def rate(self, rate: Rate) -> None:
        with self._planned() as plans:
            if state := plans.model.state:
                state.optimizer = with_rate(state.optimizer, rate)
            else:
                plans.start_optimizer(with_rate(DEFAULT_OPTIMIZER, rate))

    # Training and prediction

    def train_step(self, x: Any, target: Any = None, weight: Any = None) -> StepLoss:
        """Copy in, forward, backward and update. A step whose loss or gradients are not finite changes nothing.

        `weight` is per pixel, and makes the loss a weighted mean. The result is this step's own loss:
        the device is not waited for until `float()` is called on it. A step that was skipped gives NaN or infinity.
        """
        with self._planned() as plans:
            if any(self._listed.values()):  # a list of tensors may have been changed in place
                plans.main.check_tensors()
            batch = batches.as_batch(plans.lowering, plans.source, x, target, weight)
            return plans.training(batch).step(batch)

    def fit(
        self,
        x: Any,
        target: Any = None,
        *,
        epochs: int,
        batch: int | None = None,
        shuffle: bool = True,
        steps_per_epoch: int | None = None,
        augment: Callable[..., Any] | None = None,
        metrics: Sequence[Any] = (),
        validation: Any = None,
        callbacks: Sequence[Any] = (),
        accumulate: int = 1,
        communicator: Any = None,
    ) -> dict[str, list[float]]:
        """Train on arrays, or on an iterable of `train_step`'s arguments. Returns each epoch's figures by name.

        Args:
            batch, shuffle: For arrays. The batch is by default the input's.
            steps_per_epoch: A count of updates. By default an epoch is one pass over the data.
            augment: `augment(x, target, rng)` returns `train_step`'s arguments for one batch. `rng` is optional.
            metrics: "accuracy", "psnr", or functions of (y, target).
            validation: (x, target), or an iterable of batches. Its figures are named `val_loss` and so on.
            callbacks: Each is called as `callback(network, history)` after an epoch, and returns True to stop.
                One that has `on_step(network, step, loss)` gets that call after each update, and may stop too.
            accumulate: How many batches go into each update, which is that of their union.
            communicator: An mpi4py one. Every rank passes the same data and trains on its share of each batch,
                from rank 0's weights. Rank 0 alone prints and runs callbacks. An error on any rank ends the job.
        """
        ranks = Ranks(communicator)
        with ranks.failing_together(), blaming(self._title), self._only_fit():
            fit = Fit(ranks, epochs, steps_per_epoch, augment, metrics, validation, callbacks, accumulate)
            source = batches.source_for(self._plans, metrics, augment)
            data = batches.from_data(self._plans, source, x, target, batch, shuffle, ranks)
            return fit.run(self, data)

    def evaluate(self, x: Any, target: Any = None, *, metrics: Sequence[Any] = ()) -> dict[str, float]:
        """The loss and metrics in inference mode, on arrays or an iterable of batches."""
        with blaming(self._title):
            return inference.evaluate(self._plans, x, target, metrics)

    def predict(self, x: Any, *, tile: int | None = None) -> Any:
        """The outputs as NumPy arrays, for any number of samples and, where the graph allows, any size.

        With `tile`, large images go in overlapping tiles, and a part with about that side is kept from each.
        """
        with self._planned() as plans:
            warn_of_raw_counts(plans.model.task, x)
            outputs = inference.predict(plans, x) if tile is None else tiled.predict(plans, x, tile)
        return outputs if self._listed_outputs else outputs[0]

    def freeze(self, *prefixes: str, statistics: bool = True) -> None:
        """Stop training the layers or modules of these names (or else, whose names start so); with none, all.

        With `statistics=False`, a batch norm among them goes on using each batch's statistics, and updating its own.
        """
        with self._planned() as plans:
            named = matching_parameters(plans.lowering, prefixes, self._weights)
            moving = set() if checks.boolean("statistics", statistics) else set(filter(statistic_weight, named))
            plans.change(frozen=(plans.lowering.frozen | named) - moving)

    def unfreeze(self, *prefixes: str) -> None:
        """Undo `freeze`."""
        with self._planned() as plans:
            named = matching_parameters(plans.lowering, prefixes, self._weights)
            plans.change(frozen=plans.lowering.frozen - named)

    # Inspecting

    def summary(self) -> str:
        """Layers, shapes, parameters, receptive field and planned memory, as text."""
        with self._planned() as plans:
            model, workspace_bytes = plans.model, plans.report.workspace_bytes if plans.report else None
            _, arena_bytes = gradient_steps(model.backend, model.lowering, model.input_gradients)
            return summary(model.lowering, model.backend.device, arena_bytes, workspace_bytes)

    def profile(self, x: Any, target: Any) -> Profile:
        """Time each layer's part of a training step on this batch. Print the result. The network does not change."""
        with self._planned() as plans:
            plans.prepare_training()
            return profile(plans, batches.as_batch(plans.lowering, plans.source, x, target))

    def compare(self, x: Any, handle: Handle | str = "reference") -> Difference | None:
        """Run forward and backward here and on another device: the first value or gradient that differs, if any."""
        with self._planned() as plans:
            plans.prepare_training()
            arrays = batches.as_inputs(plans.lowering, x, plans.source)
            return first_difference(plans, handle if isinstance(handle, Handle) else Handle(handle), arrays)

    # Changing and saving

    def resize(self, dims: Sequence[int] | Sequence[Sequence[int]]) -> None:
        """Plan for another batch or image size (a list, for several inputs), with the same weights and new tensors."""
        with self._planned() as plans:
            several = checks.is_sequence(dims) and len(dims) and checks.is_sequence(dims[0])
            shapes = [checks.dims("dims", shape) for shape in (dims if several else [dims])]
            input_dims = edges.input_dims(plans.lowering, shapes)
            values = replay(self.builder, plans.lowering.graph, input_dims, plans.model.input_gradients)
            plans.resize(input_dims)
            self._values = values

    def fold_batch_norm(self) -> None:
        """Fold each batch norm into the convolutions before it, where nothing else reads their output or weights.

        The network then has layers of its own: others that shared them keep the unfolded ones.
        """
        with self._planned() as old:
            record = self._to_record()
            if (folded := fold_batch_norm(record)) is record:
                return
            new = Network._from_record(folded, old.model.handle)  # aside, so that an error leaves this one as it was
            plans = new._plans
            plans.model.position, plans.has_inferred = old.model.position, old.has_inferred
            plans.main.tensors.update(old.main.tensors)
            plans.settings = dataclasses.replace(old.settings, pin={})  # the groups have changed
            if old.model.state:
                optimizer = old.model.state.optimizer
                rates = optimizer.rates and rates_that_match(plans.lowering, optimizer.rates, new._weights)
                plans.start_optimizer(dataclasses.replace(optimizer, rates=rates))
            vars(self).update(vars(new))
            if old.report:
                plans.tune(plans.settings)

    def copy(self) -> "Network":
        """An independent network on the same handle, with the same weights and optimizer state."""
        with self._planned() as plans:
            network = Network._from_record(self._to_record(), plans.model.handle)
            network._plans.settings = plans.settings
            network._plans.has_inferred = plans.has_inferred or bool(plans.report)  # so it needs no init call
            return network

    def averaged(self) -> "Network":
        """A copy whose parameters are the running means that an optimizer keeps under `average=`."""
        with self._planned() as plans:
            state = plans.model.state
            if not state or state.optimizer.average is None:
                raise StateError("averaged() needs an optimizer that keeps the means: cg.Adam(1e-3, average=0.999).")
            network = self.copy()
            values = network._plans.model.values()
            for name, mean in state.averaged_weights().items():
                values[name].copy_from(mean)
            return network

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph, weights, optimizer state and algorithm choices to one safetensors file."""
        with self._planned():
            checkpoint.write(as_path(path), self._to_record())

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the network, in inference mode, as ONNX with a free batch and, where the graph allows, size."""
        with self._planned():
            import_extra("onnx", "onnx", "Exporting to ONNX")
            from ..formats.onnx import writer

            writer.write(as_path(path), self._to_record())

    def state_dict(self) -> dict[str, Array]:
        """Copies of the parameters and running statistics by name, as PyTorch lays them out."""
        with self._planned() as plans:
            return state_dict(plans.model)

    def load_state_dict(self, arrays: Mapping[str, Any], *, strict: bool = True) -> None:
        """Set parameters and running statistics from arrays or tensors. Without `strict`, some may be left out."""
        with self._planned() as plans:
            load_state_dict(plans.model, arrays, strict)

    def __repr__(self) -> str:
        graph = self._lowering.graph
        inputs, outputs = ([self._values[name] for name in names] for names in (graph.inputs, graph.outputs))
        return f"Network({inputs} -> {outputs}, on {self._weights.handle.device})"

    def _start(
        self,
        graph: Graph,
        values: dict[str, Value],
        losses: tuple[Loss | None, ...],
        listed_inputs: bool,
        listed_outputs: bool,
    ) -> None:
        inputs = [values[name] for name in graph.inputs]
        weights = inputs[0]._builder._weights
        super().__init__(weights, "network")
        lowering = Lowering(graph, tuple(value._slot.dims for value in inputs), losses, seed=weights.seed)
        for name, loss in zip(graph.outputs, losses, strict=True):
            if loss:
                with blaming(f'output "{name}"'):
                    loss.check_output(lowering.slots[name].dims)
        self._plans = Plans(Model(weights, lowering, tuple(value._grad for value in inputs)))
        self._bound, self._values = self._plans.main.tensors, values
        self._listed = dict.fromkeys(("x", "dx"), listed_inputs) | dict.fromkeys(("y", "dy", "target"), listed_outputs)
        self._listed_outputs = listed_outputs

    @staticmethod
    def _from_record(record: ModelRecord, handle: Handle | str) -> "Network":
        network = Network.__new__(Network)
        network._start(record.graph, recording.rebuild_values(record, handle), record.losses, *record.listed)
        network._scalars = record.scalars
        with network._planned() as plans:
            recording.restore(plans, record)
        return network

    def _to_record(self) -> ModelRecord:
        return recording.record_of(self._plans, self.builder, (self._listed["x"], self._listed["y"]))

    @property
    def _lowering(self) -> Lowering:
        return self._plans.lowering

    @property
    def _sizes_fixed(self) -> bool:
        return True

    def _tensors(self, role: str) -> list[Tensor | None]:
        with self._planned() as plans:
            return plans.main.own(role)

    def _bind(self, role: str, value: Tensor | Sequence[Tensor | None] | None) -> None:
        listed = self._listed[role]
        super()._bind(role, [None] * len(self._lowering.input_dims) if value is None and role == "dx" else value)
        self._listed[role] = listed
        self._plans.main.watch_targets()

    @contextmanager
    def _only_fit(self) -> Iterator[None]:
        """Two at once would share one position in their data."""
        with using(self._weights.handle):
            other = self._fitting
            if other and other.is_alive() and other is not threading.current_thread():
                raise StateError("fit is running in another thread. Wait for it, or call train_step.")
            self._fitting = threading.current_thread()
        try:
            yield
        finally:
            self._fitting = other
