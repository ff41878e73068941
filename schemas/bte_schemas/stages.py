"""Which stages apply to which kind of study."""

from bte_schemas.errors import InputError, suggest

STAGES = [
    "population", "collect", "stats", "metrics", "ceiling", "roster",
    "train", "encode", "embed", "spies", "compare", "report",
]  # fmt: skip

_ROLLED_OUT = [stage for stage in STAGES if stage != "spies"]
# Without policies, the roster's distances come from the latents.
_IMPORTED = [*STAGES[:4], "train", "encode", "embed", "roster", "compare", "report"]
_TRIALS = ["collect", "metrics", "spies", "compare", "report"]
_LEARNING = ["train", "encode", "embed"]


def stages_until(until: str, trials: bool, imported: bool) -> list[str]:
    if until not in STAGES:
        raise InputError(f"There is no stage {until!r}. {suggest(until, STAGES)}")
    own = _TRIALS if trials else _IMPORTED if imported else _ROLLED_OUT
    order = own if until in own else STAGES
    stages = [stage for stage in order[: order.index(until) + 1] if stage in own]
    # The encoder needs none of the analyses that are listed before it.
    skipped = ("metrics", "ceiling", "roster") if until in _LEARNING and not trials else ()
    return [stage for stage in stages if stage not in skipped]
