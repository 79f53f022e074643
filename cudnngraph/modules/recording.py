"""A model to and from the plain record that file formats deal in."""

import dataclasses

from ..builder import Builder, Layer, Value
from ..builder.names import check_name
from ..builder.settings import FLAGS, parse_flag
from ..builder.tracing import replay
from ..formats.model import ModelRecord, Training, Tuning
from ..runtime.handle import Handle
from ..runtime.model import Position
from ..runtime.plans import Plans
from ..runtime.tuning.settings import Settings
from ..system.memory import require_room


def record_of(plans: Plans, builder: Builder, listed: tuple[bool, bool]) -> ModelRecord:
    model, lowering = plans.model, plans.lowering
    values, state = model.values(), model.state
    saved = state.saved_tensors() if state else {}
    nbytes = sum(tensor.descriptor.nbytes for tensor in (values | saved).values())
    require_room("copying the weights and the optimizer's state", nbytes, "Free some memory, and try again.")
    arrays, moments = ({name: tensor.numpy() for name, tensor in each.items()} for each in (values, saved))
    ours, position = set(lowering.graph.layers), dataclasses.astuple(model.position)
    return ModelRecord(
        lowering.graph,
        lowering.input_dims,
        arrays,
        model.input_gradients,
        lowering.losses,
        listed,
        {name: getattr(builder, name) for name in FLAGS},
        builder.seed,
        lowering.frozen,
        lowering.scalars,
        Training(state.optimizer, moments, state.steps, model.draws, position) if state else None,
        Tuning(model.backend.fingerprint, plans.settings.limit, plans.choices_to_save()),
        model.task,
        model.score,
        {module: used for module, layers in builder._names.handed.items() if (used := sorted(layers & ours))},
        model.torch_state,
    )


def rebuild_values(record: ModelRecord, handle: Handle | str) -> dict[str, Value]:
    """The values of the record's graph, made by layers of a new Builder."""
    graph = record.graph
    flags = {name: parse_flag(name, value) for name, value in record.flags.items()}
    builder = Builder(handle, seed=record.seed, **{**flags, "layout": graph.layout, "dtype": graph.dtype})
    users = {name: node for node in reversed(graph.nodes) for name in (node.shares,) if name}
    users |= {node.layer: node for node in graph.nodes}
    layers = []  # held until the values hold them
    for name in graph.layers:
        node = users[name]  # a layer that only lends its weight is rebuilt from its borrower
        shares = node.shares if node.layer == name else None
        layers.append(Layer(builder, check_name("a layer's name", name), node.op, graph.layout, graph.dtype, shares))
    for name in (*graph.inputs, *graph.layers, *graph.aliases):
        builder._names.reserve(name)
    builder._names.handed |= {module: set(used) for module, used in record.handed.items()}
    return replay(builder, graph, record.input_dims, record.input_gradients)


def restore(plans: Plans, record: ModelRecord) -> None:
    """Give new plans for the record's graph all the rest of it."""
    model, training, tuning = plans.model, record.training, record.tuning
    plans.change(frozen=record.frozen, scalars=record.scalars)
    model.weights.draw_missing(model.lowering.parameters, record.graph.dtype, given=record.arrays)
    model.task, model.torch_state = record.task, record.torch_state
    if record.torch_state:
        model.weights.torch_names = {name: place.parameter for name, place in record.torch_state.places.items()}
    if training:
        model.start_optimizer(training.optimizer).restore(training.arrays, training.steps)
        model.draws, model.position = training.draws, Position(*training.position)
    if tuning:
        plans.settings = Settings(tuning.limit)
        plans.saved_choices = tuning.choices if tuning.device == model.backend.fingerprint else {}
