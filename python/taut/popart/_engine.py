"""The part of a session that PopART calls the device."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial

import numpy as np

from .._arrays import Array
from .._predictor import Predictor
from ._options import SessionOptions
from ._program import Program
from ._storage import assemble
from ._tuning import compile_within_budget


class Engine(ABC):
    """It compiles when it must: at first, for a new seed, and for tensors that cannot be assigned.

    Arrays are replaced, never written to, so one that is the same object has the same values.
    """

    def __init__(self, program: Program, options: SessionOptions) -> None:
        self._program, self._options = program, options
        self._seed = self._batches = 0

    @abstractmethod
    def prepare(self) -> None: ...

    @abstractmethod
    def run(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        """The anchors as [accumulation, replicas, ...], for inputs with one axis over both."""

    @abstractmethod
    def read(self) -> dict[str, Array]:
        """What may have changed since `write`. Of a variable, that is the first replica's."""

    @abstractmethod
    def write(self, tensors: Mapping[str, Array]) -> None: ...

    @abstractmethod
    def _suspend(self) -> None:
        """Drops what was compiled, and keeps the state."""

    def reseed(self, seed: int) -> None:
        if (seed, 0) != (self._seed, self._batches):
            self._suspend()
            self._seed, self._batches = seed, 0

    def branch_seed(self) -> int:
        """Goes on with a stream of random numbers that this seed alone brings back."""
        if self._batches:
            entropy = np.random.SeedSequence([self._seed, self._batches])
            self.reseed(int(entropy.generate_state(1, np.uint64)[0]))
        return self._seed


class InferenceEngine(Engine):
    def __init__(self, program: Program, options: SessionOptions) -> None:
        super().__init__(program, options)
        self._predictor: Predictor | None = None
        self._weights: dict[str, Array] = {}
        self._variables: dict[str, Array] = {}

    def prepare(self) -> None:
        self._compiled()

    def _compiled(self) -> Predictor:
        if self._predictor is None:
            program = self._program
            named = [*program.fetches.values(), *program.assigned.values(), program.graph.effects]
            fetch = list(dict.fromkeys(name for names in named for name in names))
            model = assemble(program.model, self._weights)
            opener = partial(Predictor, model, fetch=fetch, seed=self.branch_seed())
            self._predictor = compile_within_budget(program, self._options, opener, turns=1)
        return self._predictor

    def run(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        program, predictor = self._program, self._compiled()
        self._batches += 1
        feeds, turns = program.by_turn(batch), []
        for turn in range(program.turns):
            own = {name: x[turn : turn + 1] for name, x in feeds.items()}
            results = predictor.run(own | self._variables)
            for variable, names in program.assigned.items():
                values = [results[name] for name in names]
                self._variables[variable] = np.stack(values)[np.newaxis]
                results.update(zip(program.fetches.get(variable, ()), values, strict=False))
            turns.append(results)
        joined = turns[0]
        if len(turns) > 1:
            joined = {name: np.stack([each[name] for each in turns]) for name in joined}
        return {name: program.gather(name, joined) for name in program.anchors}

    def read(self) -> dict[str, Array]:
        return {name: x[0, 0, ...] for name, x in self._variables.items()}

    def write(self, tensors: Mapping[str, Array]) -> None:
        program = self._program
        for name in program.initializers:
            value = tensors[name]
            if name in program.variables:
                self._variables[name] = np.broadcast_to(value, (1, program.copies, *value.shape))
            elif self._weights.get(name) is not value:
                self._weights[name] = value
                self._suspend()

    def _suspend(self) -> None:
        self._predictor = None
