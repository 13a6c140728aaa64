"""A PyTorch module as the exporters need it."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch

from ._arguments import wrong_type

Context = Callable[[], AbstractContextManager[object]]


def map_tensors(value: object, name: str, convert: Callable[[str, torch.Tensor], object]) -> Any:
    """A copy of nested containers with each tensor converted, under a name for its place."""

    def part(key: object, item: object) -> Any:
        return map_tensors(item, f"{name}_{key}" if name else str(key), convert)

    if isinstance(value, torch.Tensor):
        return convert(name, value)
    if isinstance(value, Mapping):
        return {key: part(key, item) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(part, value._fields, value))
    if isinstance(value, tuple | list):
        return type(value)(part(key, item) for key, item in enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [field.name for field in dataclasses.fields(value) if field.init]
        return dataclasses.replace(value, **{key: part(key, getattr(value, key)) for key in fields})
    return value


def tensors_in(value: object, name: str = "") -> dict[str, torch.Tensor]:
    found: dict[str, torch.Tensor] = {}
    map_tensors(value, name, found.setdefault)
    return found


def copies_of(inputs: Iterable[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    """Each run gets its own copies, since a module may mask its inputs in place."""
    return tuple(x.clone() for x in inputs)


class Flat(torch.nn.Module):
    """A module with one call's other arguments fixed, which takes and returns only tensors."""

    PREFIX = "inner."

    def __init__(self, inner: torch.nn.Module, example: object) -> None:
        super().__init__()
        self.inner, self.training = inner, inner.training
        if isinstance(example, torch.Tensor):
            example = [example]
        if not isinstance(example, Mapping | tuple | list):
            raise wrong_type("example_inputs", "a tensor, a tuple or a dict", example)
        self.is_by_name = isinstance(example, Mapping)
        if not isinstance(example, Mapping):
            parameters = inspect.signature(inner.forward).parameters.values()
            names = dict(enumerate(p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD))
            example = {names.get(i, f"input_{i}"): x for i, x in enumerate(example)}
        # The lambda hides these tensors from the exporters, which would take them for state.
        self.arguments: Callable[[], Mapping[str, Any]] = lambda: example
        # Each run happens inside these contexts.
        self.contexts: list[Context] = []
        # The buffers whose new values `forward` returns after the outputs.
        self.updated: Sequence[str] = ()

    def example(self) -> dict[str, torch.Tensor]:
        return {name: x.detach() for name, x in tensors_in(self.arguments()).items()}

    def outputs(
        self, tensors: Sequence[torch.Tensor], *innermost: Context
    ) -> dict[str, torch.Tensor]:
        rest = iter(tensors)
        given = map_tensors(self.arguments(), "", lambda _name, _example: next(rest))
        with ExitStack() as stack:
            for context in (*self.contexts, *innermost):
                stack.enter_context(context())
            result = self.inner(**given) if self.is_by_name else self.inner(*given.values())
        is_nameless = isinstance(result, torch.Tensor) or type(result) in (tuple, list)
        return tensors_in(result, "output" if is_nameless else "")

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with copies_of_buffers(self.inner, self.updated):
            outputs = self.outputs(tensors).values()
            return (*outputs, *(self.inner.get_buffer(name).clone() for name in self.updated))

    @contextmanager
    def inside(self, *contexts: Context) -> Iterator[None]:
        outer, self.contexts = self.contexts, [*self.contexts, *contexts]
        try:
            yield
        finally:
            self.contexts = outer


@contextmanager
def copies_of_buffers(module: torch.nn.Module, names: Sequence[str]) -> Iterator[None]:
    """Gives the module copies to update, so that a trace sees their new values as results."""
    originals = {name: module.get_buffer(name) for name in names}
    copies = {id(buffer): buffer.clone() for buffer in originals.values()}
    places = [
        (each._buffers, key, buffer)
        for each in module.modules()
        for key, buffer in each._buffers.items()
        if id(buffer) in copies
    ]
    try:
        for buffers, key, buffer in places:
            buffers[key] = copies[id(buffer)]
        yield
    finally:
        for buffers, key, buffer in places:
            buffers[key] = buffer


def is_same(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())


@contextmanager
def left_as_it_is(module: torch.nn.Module) -> Iterator[dict[str, bool]]:
    """Undoes what running the module does to its buffers and to the random state.

    Afterwards, the dict has the buffers that it updated, and whether their values changed.
    """
    saved = {name: (x, x.clone(), x._version) for name, x in module.named_buffers()}
    state = module.state_dict().keys()
    changed: dict[str, bool] = {}
    try:
        with torch.random.fork_rng(devices=[]):
            yield changed
    finally:
        for name, (buffer, value, version) in saved.items():
            now = module.get_buffer(name)
            # An example of zeros may leave a moving average as it was. And a buffer that is not
            # saved, and grows or is filled again, is a cache.
            is_written = now is not buffer or now._version != version
            differs = not is_same(now, value)
            if (is_written or differs) if name in state else (differs and now.shape == value.shape):
                changed[name] = differs
            owner, _, leaf = name.rpartition(".")
            setattr(module.get_submodule(owner), leaf, buffer)
            if is_written or differs:
                buffer.detach().copy_(value)
