"""Rewrites what changes only gradients in terms of detach(), which an export can hold."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from types import SimpleNamespace
from typing import Any, Literal
from unittest import mock

import torch
from torch.utils.checkpoint import CheckpointFunction

from ._torch_module import map_tensors, tensors_in
from ._torch_watch import HOW_TO_SCALE, Interceptor, Refusal

# How a custom backward can be had without it: as a factor for each element, or by differentiating
# the function's forward.
Way = Literal["factors", "forward"]


def with_gradient(y: torch.Tensor, factors: Sequence[tuple[Any, Any]]) -> torch.Tensor:
    """Returns the value of y. For each pair (x, factor), x gets the gradient times the factor."""
    y = y.detach()
    for x, factor in factors:
        zeros = ((x - x.detach()) * factor.detach()).to(y.dtype)
        # An infinite x or factor must not reach the value.
        y = y + torch.where(zeros.isnan(), 0.0, zeros)
    return y


class Call(SimpleNamespace):
    """Runs a custom autograd function without autograd, and stands in for its `ctx`."""

    def __init__(self, function: Any, forward: Callable[..., Any], args: Sequence[Any]) -> None:
        self.needs_input_grad = tuple(getattr(x, "requires_grad", False) for x in args)
        self.saved_tensors: tuple[Any, ...] = ()
        self._constants: tuple[torch.Tensor, ...] = ()
        self._function, self._args = function, args
        if takes_context(function):
            self._result = forward(self, *args)
        else:
            self._result = forward(*args)
            function.setup_context(self, tuple(args), self._result)

    def save_for_backward(self, *tensors: Any) -> None:
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *tensors: torch.Tensor) -> None:
        self._constants = tensors

    def _ignore(self, *_: object) -> None:
        pass

    mark_dirty = save_for_forward = set_materialize_grads = _ignore

    def _backward(self, *gradients: torch.Tensor) -> list[tuple[torch.Tensor, Any]]:
        """Returns each argument that needs a gradient, with the one that the function gives it."""
        given = self._function.backward(self, *gradients)
        given = given if isinstance(given, tuple) else (given,)
        return [
            (x, torch.zeros_like(x) if gradient is None else gradient)
            for x, gradient, is_needed in zip(
                self._args, given, self.needs_input_grad, strict=False
            )
            if is_needed
        ]

    def _stopped_where_marked(self) -> Any:
        def stop(_: str, y: torch.Tensor) -> torch.Tensor:
            return y.detach() if any(y is each for each in self._constants) else y

        return map_tensors(self._result, "", stop)


def takes_context(function: Any) -> bool:
    return function.setup_context is torch.autograd.Function.setup_context


def is_close(a: torch.Tensor, b: torch.Tensor) -> bool:
    tolerance = max(1e-4, 8 * torch.finfo(b.dtype).eps)
    largest = b.nan_to_num(0, 0, 0).abs().max().item() if b.numel() else 0
    return a.shape == b.shape and torch.allclose(a, b, tolerance, tolerance * largest, True)


def ways_for(function: Any, forward: Callable[..., Any], args: Sequence[Any]) -> set[Way]:
    """Tries the backward on random gradients. Their sizes differ, so that clipping shows."""

    def call(spread: float) -> Call:
        def leaf(_: str, x: torch.Tensor) -> torch.Tensor:
            if not x.requires_grad:
                return x
            return (x.detach() * (1 + spread * torch.rand_like(x))).requires_grad_()

        return Call(function, forward, map_tensors(list(args), "", leaf))

    def scales_elements(call: Call, size: float) -> bool:
        gradient = size * torch.randn_like(call._result)
        factors = call._backward(torch.ones_like(gradient))
        return all(
            x.shape == gradient.shape and is_close(given, gradient * factor)
            for (x, given), (_, factor) in zip(
                call._backward(gradient.clone()), factors, strict=True
            )
        )

    def follows_forward(call: Call, size: float) -> bool:
        results = list(tensors_in(call._stopped_where_marked()).values())
        gradients = [(size * torch.randn(y.shape)).to(y.dtype) for y in results]
        given = call._backward(*(each.clone() for each in gradients))
        total: Any = sum((y * each).sum() for y, each in zip(results, gradients, strict=True))
        own = torch.autograd.grad(total, [x for x, _ in given], materialize_grads=True)
        return all(is_close(a, b) for (_, a), b in zip(given, own, strict=True))

    def holds(test: Callable[[Call, float], bool]) -> bool:
        try:
            return all(test(call(spread), size) for spread, size in ((0, 1), (30, 1e3)))
        except Exception:  # The function's code may need anything of the real `ctx`.
            return False

    # A backward that runs autograd itself would add to the gradients of the module's parameters.
    with (
        torch.random.fork_rng(devices=[]),
        torch.enable_grad(),
        mock.patch.object(torch.autograd, "backward", side_effect=RuntimeError),
    ):
        tests: dict[Way, Any] = {"factors": scales_elements, "forward": follows_forward}
        return {way for way, test in tests.items() if holds(test)}


@contextmanager
def replacing_forward(functions: Collection[Any], run: Callable[..., Any]) -> Iterator[None]:
    """Patches `forward`, since callers may hold `apply`, which looks `forward` up at each call."""

    def replacement(function: Any, forward: Callable[..., Any]) -> Any:
        first = 1 if takes_context(function) else 0
        return staticmethod(
            wraps(forward)(lambda *args: run(function, forward, args[:first], args[first:]))
        )

    with ExitStack() as stack:
        for function, forward in [(each, each.forward) for each in functions]:
            stack.enter_context(
                mock.patch.object(function, "forward", replacement(function, forward))
            )
        yield


def choose_ways(functions: Collection[Any], run_module: Callable[[], object]) -> dict[Any, Way]:
    """For each custom function, a way that gives its gradient in all of the module's calls."""
    ways: dict[Any, set[Way]] = {function: {"factors", "forward"} for function in functions}

    def examine(function: Any, forward: Any, context: Any, args: Any) -> Any:
        if any(getattr(x, "requires_grad", False) for x in args):
            ways[function] &= ways_for(function, forward, args)
        return forward(*context, *args)

    if functions:
        with replacing_forward(functions, examine):
            run_module()
    for function, found in ways.items():
        if not found:
            raise Refusal(
                f"the backward of {function.__name__} neither scales each element of its gradient "
                "nor gives the derivative of its forward, so an export cannot hold it\n"
                f"  hint: write it with detach(); {HOW_TO_SCALE}."
            )
    return {function: min(found) for function, found in ways.items()}


def without_checkpoints() -> Any:
    """A reentrant checkpoint hides its parameters from autograd. Taut recomputes by itself."""

    def call(function: Any, _keeps_random_state: bool, *args: Any) -> Any:
        return function(*args)

    return mock.patch.object(CheckpointFunction, "apply", call)


class Gradients(Interceptor):
    """Gives a trace the gradients of no_grad, `.data`, embeddings and custom functions."""

    def __init__(self, ways: dict[Any, Way], for_torchscript: bool) -> None:
        self.ways, self.for_torchscript = ways, for_torchscript
        self.is_needed = bool(ways) or for_torchscript
        # Autograd is off inside a custom function, without that stopping any gradient.
        self.is_in_function = False

    @contextmanager
    def active(self) -> Iterator[None]:
        with replacing_forward(self.ways, self.run_function), self:
            yield

    def run_function(self, function: Any, forward: Any, _context: Any, args: Any) -> Any:
        was_in_function, self.is_in_function = self.is_in_function, True
        try:
            call = Call(function, forward, args)
            if self.ways[function] == "forward":
                return call._stopped_where_marked()
            return with_gradient(call._result, call._backward(torch.ones_like(call._result)))
        finally:
            self.is_in_function = was_in_function

    def stop(self, x: torch.Tensor) -> torch.Tensor:
        if not self.for_torchscript:
            return x.detach()
        # TorchScript drops detach(), so this leaves a node that mark_detaches can recognise.
        if not x.is_floating_point() or not (x.requires_grad or self.is_in_function):
            return x
        return torch.minimum(*[x.detach()] * 2)

    def stop_where_needed(self, _name: str, x: torch.Tensor) -> torch.Tensor:
        self.is_needed |= x.requires_grad
        return self.stop(x) if x.requires_grad else x

    def call(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        if name in ("detach", "data"):
            self.is_needed |= name == "data"
            return self.stop(args[0])
        is_attribute = getattr(func, "__name__", "") in ("__get__", "__set__")
        computes = not is_attribute or name in ("T", "mT", "H", "mH", "data=")
        if computes and not torch.is_grad_enabled() and not self.is_in_function:
            args, kwargs = map_tensors([args, kwargs], "", self.stop_where_needed)
        if name == "data=":
            self.is_needed = True
            args[0].copy_(self.stop(args[1]))
            return None
        if func is torch.nn.functional.embedding:
            return self.embedding(*args, **kwargs)
        return func(*args, **kwargs)

    def embedding(self, ids: torch.Tensor, table: torch.Tensor, **options: Any) -> torch.Tensor:
        padding, by_frequency = options["padding_idx"], options["scale_grad_by_freq"]
        rows = torch.nn.functional.embedding(ids, table, padding)
        # Dynamo keeps padding_idx in the node's metadata.
        is_padded = padding is not None and self.for_torchscript
        if not by_frequency and not is_padded:
            return rows
        self.is_needed = True
        factors = torch.ones_like(ids, dtype=torch.float32)
        if by_frequency:
            counts = torch.zeros(table.shape[0])
            counts = counts.scatter_add(0, ids.reshape(-1).long(), factors.reshape(-1))
            factors = factors / counts[ids]
        if is_padded:
            factors = factors * (ids != padding % table.shape[0])
        with self:
            return with_gradient(rows, [(rows, factors.unsqueeze(-1))])
