"""How a benchmark states its result."""


def verdict(what: str, measured: str, target: str, met: bool) -> None:
    print(f"{'met   ' if met else 'MISSED'}  {what}: {measured} (target: {target})", flush=True)
