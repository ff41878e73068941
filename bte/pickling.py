"""A copy of a user's live object, for workers that cannot import the code that defines it."""

import io
import sys
from types import CodeType
from typing import Any

import cloudpickle

from bte.holdings import holdings_of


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


def pickled(value: object) -> bytes:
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
