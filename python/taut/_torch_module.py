"""A PyTorch module as the exporters need it, and what one run of it shows."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ._arguments import wrong_type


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
        # Out of sight of the exporters, which would take these tensors for the module's own.
        self.arguments: Callable[[], Mapping[str, Any]] = lambda: example

    def example(self) -> dict[str, torch.Tensor]:
        return {name: x.detach() for name, x in tensors_in(self.arguments()).items()}

    def outputs(self, tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        rest = iter(tensors)
        given = map_tensors(self.arguments(), "", lambda _name, _example: next(rest))
        result = self.inner(**given) if self.is_by_name else self.inner(*given.values())
        is_nameless = isinstance(result, torch.Tensor) or type(result) in (tuple, list)
        return tensors_in(result, "output" if is_nameless else "")

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.outputs(tensors).values())


@contextmanager
def left_as_it_is(module: torch.nn.Module) -> Iterator[set[str]]:
    """Undoes what running it does. Afterwards, the set has the float buffers that had changed."""
    saved = {name: (buffer, buffer.clone()) for name, buffer in module.named_buffers()}
    changed: set[str] = set()
    try:
        with torch.random.fork_rng(devices=[]):
            yield changed
    finally:
        for name, (buffer, value) in saved.items():
            now = module.get_buffer(name)
            if now.is_floating_point() and not torch.equal(now, value):
                changed.add(name)
            owner, _, leaf = name.rpartition(".")
            setattr(module.get_submodule(owner), leaf, buffer)
            buffer.detach().copy_(value)


class NoGradWatch(TorchFunctionMode):
    """Notices when something that needs a gradient is computed on under no_grad."""

    has_seen_one = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if (
            not torch.is_grad_enabled()
            and isinstance(result, torch.Tensor)
            and result.is_floating_point()
        ):
            self.has_seen_one |= any(
                isinstance(x, torch.Tensor) and x.grad_fn is not None for x in args
            )
        return result


class Trial:
    """One run of the module, with autograd on."""

    def __init__(self, flat: Flat, tensors: Sequence[torch.Tensor]) -> None:
        watch = NoGradWatch()
        with left_as_it_is(flat.inner) as self.updated_buffers, torch.enable_grad(), watch:
            outputs = flat.outputs(tensors)
        self.output_names = list(outputs)
        # The ids of the parameters that get a gradient.
        self.learning = {id(y) for y in outputs.values() if y.requires_grad}
        # What changes gradients but no result, and so cannot be in a file.
        self.lost = {"torch.no_grad()"} if watch.has_seen_one else set()

        pending: list[Any] = [y.grad_fn for y in outputs.values()]
        seen = {None}
        while pending:
            if (node := pending.pop()) in seen:
                continue
            seen.add(node)
            pending += [source for source, _ in node.next_functions]
            if hasattr(node, "variable"):
                self.learning.add(id(node.variable))
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                self.lost.add(f"the custom gradient {type(node).__name__}")
        if any(p._backward_hooks for p in flat.parameters()):
            self.lost.add("gradient hooks")
