"""Checks and conversions that name the argument at fault."""

import numbers
import os
import warnings
from collections.abc import Iterable
from enum import Enum
from typing import TypeVar

from . import _native
from ._errors import InputError

Path = str | os.PathLike[str]

_Choice = TypeVar("_Choice", bound=Enum)

_INT64_MAX = 2**63 - 1


def wrong_type(argument: str, expected: str, value: object) -> TypeError:
    found = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
    return TypeError(f"{argument} must be {expected}, not {found}")


def integer(
    argument: str, value: object, minimum: int = -_INT64_MAX - 1, maximum: int = _INT64_MAX
) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise wrong_type(argument, "an integer", value)
    number = int(value)
    if number < minimum:
        raise InputError(f"{argument} must be at least {minimum}, but is {number}")
    if number > maximum:
        raise InputError(f"{argument} must be at most {maximum}, but is {number}")
    return number


def real(argument: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise wrong_type(argument, "a number", value)
    return float(value)


def flag(argument: str, value: object) -> bool:
    """This is strict, since any text but "" would pass for True."""
    if value not in (True, False):
        raise wrong_type(argument, "True or False", value)
    return bool(value)


def random_seed(value: object) -> int:
    return integer("seed", value, minimum=0, maximum=2**64 - 1)


def choice(argument: str, value: object, choices: type[_Choice]) -> _Choice:
    name = text(argument, value)
    if name not in choices.__members__:
        raise InputError(f"{argument} must be one of {list(choices.__members__)}, but is {name!r}")
    return choices[name]


def text(argument: str, value: object) -> str:
    if not isinstance(value, str):
        raise wrong_type(argument, "a string", value)
    return value


def texts(argument: str, values: object) -> list[str]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise wrong_type(argument, "a list of strings", values)
    return [text(f"each item of {argument}", value) for value in values]


def file_path(argument: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(argument, "a path", value)
    return os.fsdecode(value)


def budget(memory: object) -> int | None:
    if memory is None:
        return None
    if isinstance(memory, str):
        return _native.parse_bytes(memory)
    if not isinstance(memory, numbers.Integral):
        raise wrong_type("memory", 'a whole number of bytes or a size such as "512MiB"', memory)
    return integer("memory", memory, minimum=0)


def warn_caller(message: str) -> None:
    """Shows one of the library's warnings, with the line that called Taut."""
    warnings.warn(message, stacklevel=3)
