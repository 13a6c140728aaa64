"""A trainer's weights as a mapping."""

from collections.abc import Iterator, Mapping

from numpy.typing import ArrayLike

from . import _native
from ._arguments import text
from ._arrays import Array, as_array
from ._errors import InputError


class UnknownWeightError(InputError, KeyError):
    """Also a KeyError, as users of a mapping expect."""

    # KeyError would show the message in quotes.
    __str__ = Exception.__str__


class Weights(Mapping[str, Array]):
    """Parameters, running statistics and buffers, in the file's names and layout.

    Reading gives a read-only copy of the current value. Assigning replaces it.
    """

    def __init__(self, trainer: _native.Trainer) -> None:
        self._trainer = trainer
        self._names = dict.fromkeys(trainer.weight_names())

    def __getitem__(self, name: str) -> Array:
        try:
            value = self._trainer.weight(text("a weight's name", name))
        except InputError as error:
            raise UnknownWeightError(str(error)) from None
        # Otherwise `weights[name][0] = 1` would change the copy and seem to work.
        value.flags.writeable = False
        return value

    def __setitem__(self, name: str, value: ArrayLike) -> None:
        self._trainer.set_weight(text("a weight's name", name), as_array(name, value))

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"Weights({list(self)})"
