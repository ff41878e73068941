"""Which stages apply to which kind of study."""

from bte_schemas.errors import InputError, suggest

STAGES = [
    "population", "collect", "stats", "metrics", "ceiling", "roster",
    "train", "encode", "baseline", "clusters", "embed", "spies", "compare", "report",
]  # fmt: skip

_LEARNING = ["train", "encode", "baseline", "clusters", "embed"]
_ROLLED_OUT = [stage for stage in STAGES if stage != "spies"]
# Without policies, the roster's distances come from the encoder.
_IMPORTED = [*STAGES[:4], *_LEARNING, "roster", "compare", "report"]
_TRIALS = ["collect", "metrics", "spies", "compare", "report"]


def stages_until(until: str, trials: bool, imported: bool, labelled: bool = True) -> list[str]:
    if until not in STAGES:
        raise InputError(f"There is no stage {until!r}. {suggest(until, STAGES)}")
    own = _TRIALS if trials else _IMPORTED if imported else _ROLLED_OUT
    order = own if until in own else STAGES
    skipped = ["clusters" if labelled else "baseline"]
    if until in _LEARNING and not trials:
        # Of the analyses listed before the encoder, only the map needs one: to be judged by.
        skipped += ["metrics", "roster", *(["ceiling"] if until != "embed" else [])]
    return [s for s in order[: order.index(until) + 1] if s in own and s not in skipped]
