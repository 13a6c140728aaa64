"""Turns keyword arguments into the library's options.

An argument is checked against its type annotation and passed on as JSON under its own name, so a
new option needs only its place in a signature or a dataclass.
"""

import json
import math
import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from types import EllipsisType, NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from ._arguments import wrong_type
from ._errors import InputError

_WORDS = {
    NoneType: "None",
    bool: "True or False",
    int: "an integer",
    float: "a number",
    str: "a string",
    os.PathLike: "a path",
    Mapping: "a dict",
    tuple[float, float]: "a pair of numbers",
}


def options_json(annotations: Mapping[str, Any], arguments: Mapping[str, Any], *own: str) -> str:
    """Converts the arguments of a call, other than its `own` and those that are `...`."""
    options = {
        name: convert(name, arguments[name], annotation)
        for name, annotation in annotations.items()
        if name not in (*own, "return") and arguments[name] is not ...
    }
    if options.get("mode", "") is None:
        options["mode"] = "as_exported"
    if isinstance(options.get("clip_norm"), dict):
        options["clip_groups"] = [
            {"globs": [globs] if isinstance(globs, str) else globs, "max_norm": norm}
            for globs, norm in options.pop("clip_norm").items()
        ]
    return json.dumps(options)


def type_name(kind: type) -> str:
    """Returns the "type" by which the JSON tells one loss, optimizer or rule from another."""
    return getattr(kind, "_type", kind.__name__.lower())


def convert(name: str, value: Any, annotation: Any) -> Any:
    """Returns the value as plain data, or raises TypeError if the annotation does not allow it."""
    is_union = get_origin(annotation) in (Union, UnionType)
    kinds = [x for x in get_args(annotation) if x is not EllipsisType] if is_union else [annotation]
    kind: Any = next((x for x in kinds if _is_a(value, x)), None)
    if kind is None:
        *others, last = map(_describe, kinds)
        raise wrong_type(name, f"{', '.join(others)} or {last}" if others else last, value)

    origin, parts = get_origin(kind), get_args(kind)
    if kind in (bool, int, float):
        return str(float(value)) if kind is float and not math.isfinite(value) else kind(value)
    if is_dataclass(kind) and isinstance(kind, type):
        members = {x.name: convert(x.name, getattr(value, x.name), x.type) for x in fields(value)}
        return members | {"type": type_name(kind)} if sum(map(is_dataclass, kinds)) > 1 else members
    if origin is Literal and value not in parts:
        raise InputError(f"{name} must be one of {list(parts)}, but is {value!r}")
    if origin is Literal or kind in (str, NoneType):
        return value
    if origin is os.PathLike:
        return os.fsdecode(value)
    if origin is Mapping:
        return {
            convert(f"each key of {name}", key, parts[0]): convert(
                f"{name}[{key!r}]", item, parts[1]
            )
            for key, item in value.items()
        }
    if kind == tuple[float, float] and len(value) != 2:
        raise TypeError(f"{name} must be a pair of numbers, not {value!r}")
    return tuple(convert(f"each item of {name}", item, parts[0]) for item in value)


def _is_a(value: object, kind: Any) -> bool:
    origin = get_origin(kind) or kind
    if kind is bool:
        return isinstance(value, numbers.Integral | np.bool_) and value in (True, False)
    if kind in (int, float):
        number = numbers.Integral if kind is int else numbers.Real
        return isinstance(value, number) and not isinstance(value, bool)
    if origin is Literal:
        return isinstance(value, str)
    if kind == tuple[float, float]:
        return isinstance(value, tuple | list)
    if origin in _WORDS or is_dataclass(origin):
        return isinstance(value, origin)
    return isinstance(value, Iterable) and not isinstance(value, str)


def _describe(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return " or ".join(map(repr, get_args(kind)))
    if isinstance(kind, type) and is_dataclass(kind):
        return f"{kind.__name__}(...)"
    words = _WORDS.get(kind) or _WORDS.get(get_origin(kind))
    return words or f"a list of {'strings' if get_args(kind)[0] is str else 'numbers'}"
