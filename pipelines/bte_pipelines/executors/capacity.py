"""What a Ray cluster has, or can grow to, and what the stages may ask of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType

from bte_pipelines.executors.autoscaling import possible_workers
from bte_pipelines.executors.private_apis import HEAD_RESOURCE
from bte_schemas.errors import InputError

_MOST_TRAINING_CPUS = 8


@dataclass(frozen=True)
class Capacity:
    nodes: Sequence[Mapping[str, float]]
    """Each node's resources."""
    allowed_gpus: int | None = None

    @classmethod
    def of(cls, ray: ModuleType, allowed_gpus: int | None, may_scale: bool) -> "Capacity":
        """An autoscaling cluster counts at its largest, as its GPU nodes start only when asked."""
        alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        heads = [node for node in alive if HEAD_RESOURCE in node]
        possible = possible_workers(ray) if may_scale else []
        now, largest = cls(alive, allowed_gpus), cls([*heads, *possible], allowed_gpus)
        return max(now, largest, key=lambda capacity: (capacity._total("GPU"), capacity.cpus))

    @property
    def cpus(self) -> int:
        return self._total("CPU")

    @property
    def gpus(self) -> int:
        present = self._total("GPU")
        return present if self.allowed_gpus is None else min(present, self.allowed_gpus)

    def check(self) -> None:
        """Ray would wait for ever on what it cannot give."""
        if not self.cpus:
            raise InputError("The Ray at --address has no CPUs for tasks. Add a worker node.")
        if (self.allowed_gpus or 0) > self.gpus:
            raise InputError(f"gpus is {self.allowed_gpus}, but Ray has {self.gpus}. Lower it.")

    def for_training(self, workers: int) -> dict[str, int]:
        """What each of so many training workers holds."""
        if self.gpus >= workers:
            return {"GPU": 1, "CPU": 0}
        if self.gpus:
            raise InputError(
                f"train.workers is {workers}, but there are {self.gpus} GPUs to use. Lower it, or "
                "set gpus=0 to train on CPUs."
            )
        for cpus in range(_MOST_TRAINING_CPUS, 0, -1):
            if sum(node.get("CPU", 0) // cpus for node in self.nodes) >= workers:
                return {"CPU": cpus}
        raise InputError(f"train.workers is {workers}, but Ray has {self.cpus} CPUs. Lower it.")

    def _total(self, resource: str) -> int:
        return sum(int(node.get(resource, 0)) for node in self.nodes)
