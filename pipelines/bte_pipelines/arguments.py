"""Refusing an argument of the wrong kind, where it would otherwise fail deep inside."""

import inspect
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from types import NoneType, UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin

import numpy as np

from bte_schemas.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")

_KINDS: dict[Any, tuple[str, type | tuple[type, ...]]] = {
    str: ("text", str),
    int: ("a whole number", numbers.Integral),
    float: ("a number", numbers.Real),
    bool: ("True or False", (numbers.Integral, np.bool_)),
    os.PathLike: ("a path", os.PathLike),
    Mapping: ("a dict", Mapping),
    Sequence: ("a list of names", (str, os.PathLike, list, tuple)),
    tuple: ("a pair", (list, tuple)),
}


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """By its annotations. What takes a table takes any library's, and judges that itself."""
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: P.args, **keywords: P.kwargs) -> T:
        for name, value in signature.bind(*args, **keywords).arguments.items():
            annotation = signature.parameters[name].annotation
            if annotation not in (object, signature.empty) and "DataFrame" not in str(annotation):
                _check(name, value, annotation)
        return function(*args, **keywords)

    return call


def _check(name: str, value: object, annotation: Any) -> None:
    kinds = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    classes = [get_origin(kind) or kind for kind in kinds]
    words, accepted = zip(*(_KINDS.get(c, (f"a {c.__name__}", c)) for c in classes), strict=True)
    given = type(value).__name__
    if isinstance(value, np.ndarray) and tuple in classes:
        return
    fits = bool in classes if isinstance(value, bool) else isinstance(value, accepted)
    if fits or (value is None and Sequence in classes):
        listed = Sequence in classes and isinstance(value, list | tuple)
        strays = [x for x in value if not isinstance(x, str | os.PathLike)] if listed else []  # type: ignore[attr-defined]
        if not strays:
            return
        given = f"a list that holds a {type(strays[0]).__name__}"
    expected = [word for word, kind in zip(words, classes, strict=True) if kind is not NoneType]
    raise InputError(f"`{name}` is {given}. Give {' or '.join(expected)}.")
