"""How a benchmark states its result."""


def verdict(what: str, measured: str, target: str, met: bool) -> None:
    print(f"{'met   ' if met else 'MISSED'}  {what}: {measured} (target: {target})", flush=True)


def at_least(what: str, measured: float, target: float) -> None:
    verdict(what, f"{measured:.3f}", f"{target:.3g}", measured >= target)
