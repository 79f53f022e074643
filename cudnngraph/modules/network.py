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
    """A network is everything between `inputs` and `outputs`. Networks over the same layers share their weights.

    It owns its `x`, `dx`, `y`, `dy` and `target`. Where the inputs or the outputs are a list, so are the tensors and
    arrays that go with them.

    Args:
        inputs: A value or a list of them. Any value can be an input. A `like=` value that then lies outside the network
            keeps the size that it was built with.
        outputs: A value or a list of them.
        loss: A [`Loss`][cudnngraph.Loss] or its name, for every output; or a list with one or None for each. Their sum
            is trained. Where an output has none, the caller fills its `dy`.
    """

    target = edge("target")
    """The Tensor that the loss compares `y` with in `forward`, or a list of them."""
    _plans: Plans
    _fitting: threading.Thread | None = None

    def __init__(self, inputs: Values, outputs: Values, *, loss: Any = None) -> None:
        with blaming("network"):
            graph, values = trace(checks.as_list(inputs), checks.as_list(outputs))
            listed = isinstance(inputs, list | tuple), isinstance(outputs, list | tuple)
            self._start(graph, values, parse_losses(loss, len(graph.outputs)), *listed)

    @property
    def builder(self) -> Builder:
        """The Builder that makes further layers for this network."""
        return cast(Builder, self._values[self._lowering.graph.inputs[0]]._builder)

    def value(self, name: str) -> Value:
        """Give an input, or the output of a layer or module, by name: a place to cut or extend the network."""
        aliases = self._lowering.graph.aliases
        if found := self._values.get(aliases.get(checks.text("name", name), name)):
            return found
        raise ArgumentError(f'network: there is no value "{name}". There are: {show_names([*aliases, *self._values])}.')

    def layer(self, name: str) -> Layer:
        """Give the layer of that name, such as "encode.0" for a module's first branch."""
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
        """The loss of each output, as `forward` left it."""
        main = self._plans.main
        return [main.result(index) if loss else None for index, loss in enumerate(main.lowering.losses)]

    @property
    def rate(self) -> float:
        """The rate of the next update, before any factor from the optimizer's `rates`.

        Setting it to a number or a schedule keeps the optimizer's state and its count of updates.
        """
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
        """Copy a batch in, and run forward, backward and update. The batch may have any number of samples.

        A step whose loss, gradients or batch statistics are not finite changes nothing but the schedule, and gives NaN
        or infinity. In float16, an overflowing gradient skips the step and halves the loss scale while that can still
        fall, and the loss is given as it was. An element whose own update overflows stays as it was.

        Args:
            target: Left out if no output takes one.
            weight: One number for each pixel, with no channel axis, which makes a mean over pixels a weighted mean. A
                pixel of weight 0 counts for nothing, even if its target is NaN.

        Returns:
            The loss. It calculates, compares and pickles as a float, and the device is waited for only then.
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
        """Train on arrays, or on an iterable of batches. It prints a line an epoch to standard error.

        An epoch's loss is that of all its batches as one, so it does not depend on how the data is cut. Your own loss
        or metric is taken to be a mean over samples. Arrays are read in place, so leave them alone meanwhile. If
        an epoch's last update makes the loss overflow, no callback runs, so no checkpoint keeps those weights.

        Args:
            x: The inputs; or an iterable of `train_step`'s arguments, which are taken as they come.
            batch: The samples in a batch of arrays, by default as many as the input has. The last may be short.
            shuffle: Whether arrays are taken in a new order in each epoch.
            steps_per_epoch: A count of updates, which an endless iterable needs. By default an epoch is one pass.
            augment: `augment(x, target, rng)` returns `train_step`'s arguments for one batch. It may leave out `rng`.
            metrics: "accuracy", "psnr" (for a peak of 1), or functions of `(y, target)`.
            validation: `(x, target)`, or an iterable of batches. Its figures are named `val_loss` and so on.
            callbacks: Each is called with `(network, history)` after an epoch. An object may also, or only, have
                `on_step(network, step, loss)`, which gets the count of updates and a float after each update. Either
                may change the network, and returns True to stop. A shortened epoch still gets its figures and
                callbacks.
            accumulate: How many batches go into each update, which is that of their union. The last update of an epoch
                may have fewer. The host holds a copy of them all, and Dice runs each forward once more.
            communicator: An mpi4py communicator. Every rank passes the same data and trains on its share of each batch,
                from rank 0's weights. Rank 0 alone prints and runs callbacks. An error on any rank ends the job.

        Returns:
            Each figure's values by name, one for each epoch. With several losses, an output's figures bear its name.

        Raises:
            DivergenceError: Ten steps in a row, or all of an epoch's, were not finite. Fewer are left out of the
                figures, with a warning.
        """
        ranks = Ranks(communicator)
        with ranks.failing_together(), blaming(self._title), self._only_fit():
            fit = Fit(ranks, epochs, steps_per_epoch, augment, metrics, validation, callbacks, accumulate)
            source = batches.source_for(self._plans, metrics, augment)
            data = batches.from_data(self._plans, source, x, target, batch, shuffle, ranks)
            return fit.run(self, data)

    def evaluate(self, x: Any, target: Any = None, *, metrics: Sequence[Any] = ()) -> dict[str, float]:
        """Give the loss and metrics in inference mode, for data as `fit` takes it."""
        with blaming(self._title):
            return inference.evaluate(self._plans, x, target, metrics)

    def predict(self, x: Any, *, tile: int | None = None) -> Any:
        """Give the outputs as NumPy arrays, for any number of samples and, where the graph allows, any size.

        It runs in inference mode, and makes no gradient or optimizer state.

        Tiles are refused, by the layer's name, where a layer may look at all of its input: `dense`, `reshape`,
        `attention`, `custom`, global and adaptive pooling, instance, group and per-activation batch norm, `softmax` or
        `reduce` over more than the channels, circular padding, and a parameter or constant of several pixels. So is a
        deconvolution whose `like=` lies outside the network. A `resize` needs one size to be a whole multiple of the
        other (for "nearest", up to 32 times), and no `align_corners`.

        Args:
            tile: Cuts the images into overlapping tiles, and keeps a part of about this side from each, in pixels of
                the first output. It is evened out over the image and rounded up to the network's total stride.
        """
        with self._planned() as plans:
            warn_of_raw_counts(plans.model.task, x)
            outputs = inference.predict(plans, x) if tile is None else tiled.predict(plans, x, tile)
        return outputs if self._listed_outputs else outputs[0]

    def freeze(self, *prefixes: str, statistics: bool = True) -> None:
        """Stop training some layers in this network. They get no update or decay, and cost no weight gradient.

        A weight that layers `share` is frozen with any of them. A frozen batch norm uses its running statistics, and
        keeps them.

        Args:
            *prefixes: Names of layers or modules, or else the start of their names. With none, all are frozen.
            statistics: If False, a batch norm goes on normalising by each batch and updating its statistics, as one
                with `requires_grad=False` does in PyTorch.
        """
        with self._planned() as plans:
            named = matching_parameters(plans.lowering, prefixes, self._weights)
            moving = set() if checks.boolean("statistics", statistics) else set(filter(statistic_weight, named))
            plans.change(frozen=(plans.lowering.frozen | named) - moving)

    def unfreeze(self, *prefixes: str) -> None:
        """Train the layers of these names again, as `freeze` takes them."""
        with self._planned() as plans:
            named = matching_parameters(plans.lowering, prefixes, self._weights)
            plans.change(frozen=plans.lowering.frozen - named)

    # Inspecting

    def summary(self) -> str:
        """Give the layers, shapes, parameters, receptive field and planned memory as text."""
        with self._planned() as plans:
            model, workspace_bytes = plans.model, plans.report.workspace_bytes if plans.report else None
            _, arena_bytes = gradient_steps(model.backend, model.lowering, model.input_gradients)
            return summary(model.lowering, model.backend.device, arena_bytes, workspace_bytes)

    def profile(self, x: Any, target: Any) -> Profile:
        """Time each layer's part of a training step on this batch. It works on a copy, so the network does not change.

        The result prints as a table, and its `seconds` maps (layer, part) to a time. Layers that run as one pass have
        their names joined by `+`.
        """
        with self._planned() as plans:
            plans.prepare_training()
            return profile(plans, batches.as_batch(plans.lowering, plans.source, x, target))

    def compare(self, x: Any, handle: Handle | str = "reference") -> Difference | None:
        """Run forward and backward on this device and on another, and look for a difference.

        It gives None, or the `name` and relative L2 `error` of the first value or gradient that differs.
        """
        with self._planned() as plans:
            plans.prepare_training()
            arrays = batches.as_inputs(plans.lowering, x, plans.source)
            return first_difference(plans, handle if isinstance(handle, Handle) else Handle(handle), arrays)

    # Changing and saving

    def resize(self, dims: Sequence[int] | Sequence[Sequence[int]]) -> None:
        """Plan for another batch or image size, with the same weights and optimizer state, and with new tensors.

        Only training needs this. Several inputs take a list of dims. A dense layer or a per-activation batch norm ties
        a network to its size.
        """
        with self._planned() as plans:
            several = checks.is_sequence(dims) and len(dims) and checks.is_sequence(dims[0])
            shapes = [checks.dims("dims", shape) for shape in (dims if several else [dims])]
            input_dims = edges.input_dims(plans.lowering, shapes)
            values = replay(self.builder, plans.lowering.graph, input_dims, plans.model.input_gradients)
            plans.resize(input_dims)
            self._values = values

    def fold_batch_norm(self) -> None:
        """Move each spatial batch norm, with its running statistics, into the weights of the layer before it.

        That is a convolution, deconvolution or dense layer, or several that a concat joins. A batch norm stays if the
        layer is binary or a region convolution, or if something else uses its output or weights.

        The network then has a Builder and weights of its own, so others that shared its layers keep the unfolded ones.
        Its optimizer starts afresh, without any `rates` for the layers that are gone.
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
        """Make an independent network on the same handle, with a Builder of its own.

        It has all that a model file would keep, so it trains on as this one would. Your own operations, losses and
        schedules are shared with it.
        """
        with self._planned() as plans:
            network = Network._from_record(self._to_record(), plans.model.handle)
            network._plans.settings = plans.settings
            network._plans.has_inferred = plans.has_inferred or bool(plans.report)  # so it needs no init call
            return network

    def averaged(self) -> "Network":
        """Make a copy whose parameters are the running means that an optimizer keeps under `average=`.

        Its running statistics are this network's own.
        """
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
        """Write the graph, weights, optimizer state, algorithms and `fit`'s place in its arrays as safetensors."""
        with self._planned():
            checkpoint.write(as_path(path), self._to_record())

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the network, in inference mode, as ONNX with a free batch and, where the graph allows, size."""
        with self._planned():
            import_extra("onnx", "onnx", "Exporting to ONNX")
            from ..formats.onnx import writer

            writer.write(as_path(path), self._to_record())

    def state_dict(self) -> dict[str, Array]:
        """Give NumPy copies of the parameters and running statistics by name, in PyTorch's axis order.

        A weight that layers share is listed once, under the layer that lends it.
        """
        with self._planned() as plans:
            return state_dict(plans.model)

    def load_state_dict(self, arrays: Mapping[str, Any], *, strict: bool = True) -> None:
        """Set parameters and running statistics from arrays or tensors. The optimizer's state is kept.

        Everything is checked before anything changes. A batch norm's `num_batches_tracked` is passed over.

        Args:
            strict: If False, a missing entry keeps its value, and an unexpected one gives a warning. A wrong shape is
                still an error, and so is a mapping in which nothing matches.
        """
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
