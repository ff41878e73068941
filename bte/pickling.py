"""A copy of a user's live object, for workers that cannot import the code that defines it."""

import io
import sys
from types import CodeType
from typing import Any

import cloudpickle

from bte.holdings import holdings_of

_MOST_SEARCHED = 1 << 18
"""A function that makes an environment is small. What is larger holds weights."""


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, CodeType):
            # With its file's name, so that an exception can name the user's line.
            make, parts = self.dispatch_table[CodeType](obj)
            return make, tuple(obj.co_filename if p == "<dynamic-code>" else p for p in parts)
        reduced = super().reducer_override(obj)
        if isinstance(obj, type) and isinstance(reduced, tuple) and len(reduced) > 2:
            # Without its tracking number, by which loading would overwrite the user's own class.
            make, (*parts, _, extra), *rest = reduced
            return make, (*parts, None, extra), *rest
        return reduced


class _WithRegistrations:
    """It unpickles as the value alone."""

    def __init__(self, value: object, specs: list[Any]) -> None:
        self.value, self.specs = value, specs

    def __reduce__(self) -> tuple[object, ...]:
        return _registered, (self.value, self.specs)


def _registered(value: object, specs: list[Any]) -> object:
    import gymnasium

    gymnasium.registry.update({spec.id: spec for spec in specs})
    return value


def pickled(value: object) -> bytes:
    """With the Gymnasium ids that it names, which only the user's process may have registered."""
    data, registry = _by_value(value), getattr(sys.modules.get("gymnasium"), "registry", {})
    searched = data if len(data) < _MOST_SEARCHED else b""
    specs = [spec for name, spec in registry.items() if name.encode() in searched]
    return _by_value(_WithRegistrations(value, specs)) if specs else data


def _by_value(value: object) -> bytes:
    names = holdings_of(value).modules & sys.modules.keys()
    modules = [sys.modules[name] for name in names - cloudpickle.list_registry_pickle_by_value()]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(file := io.BytesIO()).dump(value)
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()
