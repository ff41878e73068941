"""How JaxAHT names a best response after its teammate."""

import re
from collections.abc import Iterable


def spelled(name: str) -> str:
    """A teammate's name as it stands in a best response's."""
    return re.sub(r"[-.]", "_", name)


def owner(source: str, teammates: Iterable[str]) -> str | None:
    """The teammate that `br_for_<source>` was trained for.

    That is its name with `_` for `-` and `.`, then perhaps digits and underscores. Where several
    fit, as `ippo` and `ippo_1` both fit `ippo_1_0`, it is the longest.
    """
    fitting = [
        name
        for name in teammates
        if re.fullmatch(re.escape(spelled(name)) + r"(_[\d_]*)?", spelled(source))
    ]
    return max(fitting, key=len, default=None)
