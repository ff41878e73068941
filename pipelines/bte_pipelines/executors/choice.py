"""Which executor a command gets."""

import os
from contextlib import AbstractContextManager, nullcontext

from bte_pipelines.executors.base import Executor
from bte_pipelines.executors.in_process import InProcessExecutor
from bte_pipelines.executors.ray_executor import RayExecutor
from bte_schemas.errors import InputError


def executor_for(address: str | None, gpus: int | None = None) -> AbstractContextManager[Executor]:
    """Ray's, unless $BTE_EXECUTOR asks for this process and no address is given."""
    kind = os.environ.get("BTE_EXECUTOR", "").strip().lower()
    if kind not in ("", "ray", "in-process"):
        raise InputError(f"BTE_EXECUTOR is {kind[:40]!r}. Set it to ray or in-process.")
    if kind == "in-process" and not address:
        return nullcontext(InProcessExecutor(gpus))
    return RayExecutor(address, gpus, demanded=kind == "ray")
