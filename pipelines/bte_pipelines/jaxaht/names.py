"""How JaxAHT names a best response after its teammate."""

import re
from collections.abc import Iterable


def owner(source: str, teammates: Iterable[str]) -> str | None:
    """The teammate that `br_for_<source>` was trained for.

    That is its name with `_` for `-`, then perhaps digits and underscores. Where several fit, as
    `ippo` and `ippo_1` both fit `ippo_1_0`, it is the longest.
    """
    spelled = source.replace("-", "_")
    fitting = [
        name
        for name in teammates
        if re.fullmatch(re.escape(name.replace("-", "_")) + r"(_[\d_]*)?", spelled)
    ]
    return max(fitting, key=len, default=None)
