"""What running a module shows, and how draws that cannot be traced are left out of it."""

import copy
import inspect
import pickle
import random
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import CodeType
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.nn.modules import module as all_modules

from ._torch_module import Flat, copies_of, left_as_it_is
from ._torch_watch import Escapes, ParameterChange, Refusal, SideEffects, in_evaluation, place

# A line of code that reads a module's `training`. Line 0 stands for all of a function's.
Site = tuple[CodeType, int]
# The modules that are running, from the outermost on.
Stack = tuple[torch.nn.Module, ...]


@contextmanager
def training_hidden_from(
    hidden: Collection[Site], on_read: Callable[[Site], object] = lambda _: None
) -> Iterator[None]:
    """Makes `module.training` read as False on the `hidden` lines of code, and only there."""

    def read(module: torch.nn.Module) -> bool:
        if torch.compiler.is_dynamo_compiling():
            return bool(module.__dict__["training"])
        frame = sys._getframe(1)
        site = frame.f_code, frame.f_lineno
        on_read(site)
        if "training" not in vars(module):  # A scripted module has it elsewhere.
            raise AttributeError("training")
        return site not in hidden and (frame.f_code, 0) not in hidden and vars(module)["training"]

    def write(module: torch.nn.Module, value: bool) -> None:
        vars(module)["training"] = value

    with mock.patch.object(torch.nn.Module, "training", property(read, write), create=True):
        yield


class Generators:
    """Python's and NumPy's sources of random numbers that are in reach of a module."""

    def __init__(self, module: torch.nn.Module) -> None:
        kinds = {type(each) for each in module.modules()}
        scopes = [vars(each) for each in module.modules()]
        scopes += [getattr(kind.forward, "__globals__", {}) for kind in kinds]
        found = [x for scope in scopes for x in scope.values()]
        self.pythons: list[Any] = [random, *(x for x in found if type(x) is random.Random)]
        self.legacy: list[Any] = [np.random]
        self.legacy += [x for x in found if type(x) is np.random.RandomState]
        self.bits = [x.bit_generator for x in found if type(x) is np.random.Generator]

    def states(self) -> list[Any]:
        return [
            *(each.getstate() for each in self.pythons),
            *(each.get_state(legacy=False) for each in self.legacy),
            *(each.state for each in self.bits),
        ]

    @contextmanager
    def left_as_they_are(self) -> Iterator[None]:
        states = iter(self.states())
        try:
            yield
        finally:
            for each in self.pythons:
                each.setstate(next(states))
            for each in self.legacy:
                each.set_state(next(states))
            for each in self.bits:
                each.state = next(states)


class Trial:
    """One run of the module, with autograd on."""

    def __init__(
        self, flat: Flat, tensors: Sequence[torch.Tensor], hidden: Collection[Site] = ()
    ) -> None:
        self.hidden = hidden
        # Where a number was drawn that no trace can hold.
        self.draws: set[Stack] = set()
        # The lines that read `training`, by the innermost module that was running.
        self.sites: dict[torch.nn.Module, set[Site]] = {}
        # The lines at which such a number came from PyTorch.
        self.torch_draws: list[str] = []
        self.stack: Stack = (flat.inner,)

        tensors = copies_of(tensors)
        effects = SideEffects(flat.inner)
        escapes = Escapes([*tensors, *flat.parameters()], on_draw=self.note_torch_draw)
        watching = partial(self.watching_draws, Generators(flat.inner))
        with left_as_it_is(flat.inner) as changed, torch.enable_grad():
            try:
                outputs = flat.outputs(tensors, watching, lambda: effects, lambda: escapes)
            except ParameterChange as change:
                change.module = self.stack[-1]
                raise
        self.outputs = {name: y.detach() for name, y in outputs.items()}
        self.updated = sorted(
            name
            for name in changed
            if id(flat.inner.get_buffer(name)) not in effects.statistics
            and not name.endswith("num_batches_tracked")
        )
        self.changed = [name for name in self.updated if changed[name]]
        # The ids of the parameters that get a gradient.
        self.learning = {id(y) for y in outputs.values() if y.requires_grad}
        # The autograd functions with a backward of their own that the gradient passes.
        self.functions: set[Any] = set()
        self.follow_gradient([y.grad_fn for y in outputs.values()])

    def follow_gradient(self, pending: list[Any]) -> None:
        seen = {None}
        while pending:
            if (node := pending.pop()) in seen:
                continue
            seen.add(node)
            pending += [source for source, _ in node.next_functions]
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                function = type(node)._forward_cls  # type: ignore[attr-defined]
                # PyTorch's own, such as that of torch.cond, belong to ops that it can export.
                if not function.__module__.startswith("torch._"):
                    self.functions.add(function)
            elif hasattr(node, "variable"):
                self.learning.add(id(node.variable))

    def note_torch_draw(self) -> None:
        self.draws.add(self.stack)
        self.torch_draws.append(place())

    @contextmanager
    def watching_draws(self, generators: Generators) -> Iterator[None]:
        last, make_generator = pickle.dumps(generators.states()), np.random.default_rng

        def move_to(stack: Stack) -> None:
            nonlocal last
            if torch.compiler.is_dynamo_compiling():
                return
            if (now := pickle.dumps(generators.states())) != last:
                self.draws.add(self.stack)
            last, self.stack = now, stack

        def default_rng(seed: Any = None) -> np.random.Generator:
            if seed is None:
                self.draws.add(self.stack)
            return make_generator(seed)

        def note_read(site: Site) -> None:
            self.sites.setdefault(self.stack[-1], set()).add(site)

        with (
            all_modules.register_module_forward_pre_hook(lambda m, _: move_to((*self.stack, m))),
            all_modules.register_module_forward_hook(lambda *_: move_to(self.stack[:-1])),
            mock.patch.object(np.random, "default_rng", default_rng),
            training_hidden_from(self.hidden, note_read),
            warnings.catch_warnings(),
        ):
            # It says that the hooks also see the wrapper around a compiled module.
            warnings.filterwarnings("ignore", r"Using `torch.compile\(module\)`")
            yield

    def agrees_with(self, other: "Trial") -> bool:
        return self.outputs.keys() == other.outputs.keys() and all(
            y.shape == z.shape and torch.allclose(y.double(), z.double(), 1e-3, 1e-5, True)
            for y, z in zip(self.outputs.values(), other.outputs.values(), strict=True)
        )

    def sites_in(self, modules: Collection[torch.nn.Module]) -> set[Site]:
        return {site for each in modules for site in self.sites.get(each, ())}

    def all_sites_in(self, module: torch.nn.Module) -> set[Site]:
        """Also includes the reads that were not reached, as in `draw() < p and self.training`."""
        code = getattr(inspect.unwrap(module.forward), "__code__", None)
        unseen = {(code, 0)} if code and "training" in code.co_names else set()
        return self.sites_in([module]) | unseen


def untraceable(where: str, when: str) -> Refusal:
    return Refusal(
        f"{where} draws random numbers {when} in a way that no export can hold\n"
        "  hint: draw only if self.training, or use torch.rand and choose with torch.where."
    )


def repeated_trial(run: Callable[[], Trial]) -> Trial:
    """Each run has the same seed in PyTorch, so only what no trace sees can make two differ."""
    trial = run()
    # The first run may fill caches.
    for _ in range(2):
        last, trial = trial, run()
        if trial.agrees_with(last):
            return trial
    raise Refusal(
        "the module gives other results each time that it runs, even with one seed in PyTorch, and "
        "an export would fix one of them for good\n"
        "  hint: draw random numbers with torch, and keep what changes in buffers."
    )


def evaluation_trial(flat: Flat, tensors: Sequence[torch.Tensor]) -> Trial:
    """Runs a trial in evaluation mode, and tolerates draws that only training may use."""
    if any(map(torch.nn.parameter.is_lazy, (*flat.parameters(), *flat.buffers()))):
        flat.outputs(copies_of(tensors))
    trial = repeated_trial(partial(Trial, flat, tensors))
    drawers = [
        type(stack[-1]).__name__ for stack in trial.draws if not trial.all_sites_in(stack[-1])
    ]
    if places := trial.torch_draws + drawers:
        raise untraceable(places[0], "in evaluation mode")
    trial.updated = trial.changed
    return trial


def evaluation_on_shared_weights(
    flat: Flat, tensors: Sequence[torch.Tensor]
) -> tuple[Trial, list[torch.nn.Module]]:
    """The trial of evaluation, and the modules that must not be told of that mode.

    Some modules, such as RWKV, rewrite their weights in the first run after eval(), to get the same
    results in another way. Both traces need one set of weights, so such a module goes on as in
    training, if a copy of it shows that the results are indeed the same.
    """
    changes: list[ParameterChange] = []
    while True:
        exempt = [change.module for change in changes]
        try:
            with in_evaluation(flat.inner, exempt):
                trial = evaluation_trial(flat, tensors)
            break
        except ParameterChange as change:
            if not change.module.training or change.module in exempt:
                raise
            changes.append(change)
    if changes:
        try:
            twin = copy.deepcopy(flat).eval()
        except (RuntimeError, TypeError) as error:  # Not every module can be copied.
            raise changes[0] from error
        with torch.random.fork_rng(devices=[]):
            twin.outputs(copies_of(tensors))
        if not Trial(twin, tensors).agrees_with(trial):
            raise changes[0]
    return trial, exempt


def training_trial(flat: Flat, tensors: Sequence[torch.Tensor], evaluation: Trial) -> Trial:
    """A run without untraceable draws, in which as few lines as possible miss training mode."""
    run = partial(Trial, flat, tensors)
    # A module that draws in both modes does not show which line makes use of the number.
    always = {stack[-1] for stack in evaluation.draws}

    def avoidable(trial: Trial) -> list[Stack]:
        return [stack for stack in trial.draws if stack[-1] not in always]

    hidden = kept_hidden = {site for each in always for site in evaluation.all_sites_in(each)}
    while True:
        trial = run(hidden)
        kept_hidden = kept_hidden | trial.sites_in(always)
        more = kept_hidden - hidden
        for stack in avoidable(trial):
            nearest = (trial.sites_in([each]) - hidden for each in reversed(stack))
            more |= next(filter(None, nearest), set())
        if not more:
            break
        hidden = hidden | more
    if stacks := avoidable(trial):
        raise untraceable(type(stacks[0][-1]).__name__, "while training")
    for site in sorted(hidden - kept_hidden, key=lambda s: (s[0].co_qualname, s[1])):
        if not avoidable(run(hidden - {site})):
            hidden = hidden - {site}
    return repeated_trial(partial(run, hidden))
