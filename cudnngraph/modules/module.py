"""The base of every module."""

import inspect
import warnings
from typing import Any

from ..builder import Builder, Value
from ..builder.block import Block
from ..builder.tracing import calls_since
from ..builder.value import SERIAL_NUMBERS, Maker
from ..core import checks
from ..core.errors import ArgumentError, StateError, blaming
from ..core.wording import show_names, show_value
from ..graph.graph import is_under


class _Scoped(type):
    """Keeps a module's name as the Builder's prefix until the subclass's `__init__` has returned."""

    @property
    def __signature__(cls) -> inspect.Signature:
        """The signature of `__init__`, for `help` and editors, which would otherwise show that of `__call__`."""
        signature = inspect.signature(cls.__init__)  # type: ignore[misc]
        return signature.replace(parameters=list(signature.parameters.values())[1:])

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        module: Any = object.__new__(cls)  # type: ignore[arg-type]
        built = False
        try:
            module.__init__(*args, **kwargs)
            built = True
        finally:
            if "_builder" in vars(module):
                names = module._builder._names
                names.scopes.pop()
                if not built:
                    names.release(module.name)
        if "_builder" not in vars(module):
            raise StateError(f"{cls.__name__}.__init__ must call super().__init__(b, name) before it makes layers.")
        module._complete = True
        return module


class Module(Block, metaclass=_Scoped):
    """A module is a block of layers under one name.

    To write your own, call `super().__init__(b, name)`, make layers in `__init__`, and define `call`. It is saved as
    its ordinary layers, so loading does not need the class.

    A layer that is made outside and handed to a module keeps its own name, but counts as the module's in `parameters`
    and `freeze`. A layer that is made in `call` is new at each call, so a second call warns that it shares no weights.
    """

    builder: Builder
    _complete = False
    _made_weights_in_call = False

    def __init__(self, b: Builder, name: str | None = None) -> None:
        if not isinstance(b, Builder):
            raise ArgumentError(f"{type(self).__name__} takes a Builder first, not {show_value(b)}.")
        super().__init__(b, b._names.claim(name, "module"), type(self).__name__)
        b._names.scopes.append(self.name)

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Apply the layers to values, and return a value or a list of them."""
        raise StateError("a module must define call(*values).")

    def __call__(self, *values: Any, **options: Any) -> Any:
        if not checks.accepts(self.call, *values, **options):
            given = ", ".join([*map(show_value, values), *(f"{name}=" for name in options)])
            taken = ", ".join(inspect.signature(self.call).parameters)
            raise ArgumentError(f"{self._title}: it takes ({taken}), but got ({given}).")
        scopes, start = self._builder._names.scopes, next(SERIAL_NUMBERS)
        scopes.append(self.name)
        try:
            with blaming(self._title):
                result = self.call(*values, **options)
        finally:
            scopes.pop()
        listed = isinstance(result, list | tuple)
        for index, value in enumerate(result if listed else [result]):
            if not isinstance(value, Value):
                raise ArgumentError(
                    f"{self._title}: call must return a value or a list of them, not {show_value(result)}."
                )
            value._aliases.append(f"{self.name}[{index}]" if listed else self.name)
        arguments = [each for argument in (*values, *options.values()) for each in checks.as_list(argument)]
        self._note_layers({call.layer for call in calls_since(start, checks.as_list(result), arguments)}, start)
        return result

    def _note_layers(self, called: set[Maker], start: int) -> None:
        """Remember the layers that were handed to this module, and warn of those that each call makes anew."""
        weighted = [layer for layer in called if layer._own_parameters or layer._shares]
        if handed := {layer.name for layer in weighted if not is_under(layer.name, self.name)}:
            self._builder._names.handed.setdefault(self.name, set()).update(handed)
        made = sorted(layer.name for layer in weighted if layer._serial > start and layer._own_parameters)
        if made and self._made_weights_in_call:
            warnings.warn(
                f"{self._title} has made new layers again in call(), so its calls do not share their weights: "
                f"{show_names(made)}. Make layers in __init__.",
                stacklevel=3,
            )
        self._made_weights_in_call |= bool(made)

    def __repr__(self) -> str:
        return self._title
