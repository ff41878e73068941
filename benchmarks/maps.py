"""A preset's latents and map against the exact distances, and its time against release 0.2.0's.

Then the same episodes imported, so that no policy or game feature is known.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import judging
from benchmarks.process import Usage, run_bte
from benchmarks.verdicts import at_least, verdict
from bte_pipelines import import_episodes
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.tables.episodes import frames
from bte_storage import Lake

RELEASE = "6dea660"


class Targets(NamedTuple):
    latent_rho: float
    map_rho: float
    share_of_ceiling: float
    time: float
    learned_rho: float


TARGETS = {
    "demo": Targets(0.75, 0.7, 0.87, 1 / 2, 0.7),
    "coord_ring": Targets(0.9, 0.7, 0.96, 1 / 2, 0.9),
    "lbf_7x7": Targets(0.75, 0.6, 0.8, 1 / 3, 0.7),
}


def learning_seconds(usage: Usage) -> float:
    return usage.stages["train"].seconds + usage.stages["encode"].seconds


def released_seconds(preset: str, folder: Path) -> float:
    """The release's source is taken from git, and runs on this environment's packages."""
    archive = subprocess.run(["git", "archive", RELEASE], capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    roots = os.pathsep.join(str(folder / part) for part in ("", "schemas", "storage", "pipelines"))
    arguments = "run", preset, "--lake", str(folder / "lake"), "--until", "encode"
    return learning_seconds(run_bte(*arguments, cwd=folder, env=os.environ | {"PYTHONPATH": roots}))


def judge(lake: Lake, preset: str) -> None:
    wanted, exact = TARGETS[preset], judging.distances(lake, preset)
    ours, best = (judging.pooled(lake, preset, view) for view in ("accuracy", "ceiling"))
    at_least("rho of the latents", judging.latent_rho(lake, preset, exact), wanted.latent_rho)
    at_least("rho of the map", judging.map_rho(lake, preset, exact), wanted.map_rho)
    at_least(
        f"accuracy {ours:.3f} over the ceiling, {best:.3f}", ours / best, wanted.share_of_ceiling
    )
    landing = judging.landing_with_partner(lake, preset)
    verdict(
        "mismatched episodes with their partner", f"{landing:.2f}x chance", "1.5x", landing < 1.5
    )


def copied_out(lake: Lake, preset: str) -> dict[str, object]:
    study = lake.study(preset)
    inputs, names = Inputs.of(study, study.record()), ["teammate", "partner", "split"]
    obs, parts = [], []
    for shard in study.selected_shards(inputs.record):
        rows = study.read_shard(shard, [*names, "length", "obs", "actions"])
        obs.append(
            inputs.task.compact.narrow_rows(frames(rows["obs"].combine_chunks(), inputs.record.obs))
        )
        parts.append(rows.drop_columns("obs"))
    rows = pa.concat_tables(parts)
    actions = pc.list_flatten(rows["actions"], recursive=True).to_numpy().reshape(-1, 2)
    steps = {"obs": np.concatenate(obs), "actions": actions, "lengths": rows["length"].to_numpy()}
    return steps | {name: rows[name].to_pylist() for name in names}


def judge_import(lake: Lake, preset: str) -> None:
    wanted, name = TARGETS[preset], f"{preset}_imported"
    import_episodes(copied_out(lake, preset), name=name, lake=lake, replace=True)
    run_bte("run", name, "--lake", lake.url, "--until", "encode")
    ours, best = judging.pooled(lake, name, "accuracy"), judging.pooled(lake, preset, "ceiling")
    at_least(
        f"imported: accuracy {ours:.3f} over the ceiling",
        ours / best,
        0.9 * wanted.share_of_ceiling,
    )
    learned = judging.rho(judging.distances(lake, name), judging.distances(lake, preset))
    at_least("imported: rho of the learned distances", learned, wanted.learned_rho)


def judge_unlabelled(lake: Lake, preset: str) -> None:
    run_bte("run", preset, "--lake", lake.url, "--set", "train.labels=false", "--until", "embed")
    exact = judging.distances(lake, preset)
    purity = lake.table(preset, "map_quality").filter(split="test").collect()["purity"].item()
    at_least("unlabelled: rho of the latents", judging.latent_rho(lake, preset, exact), 0.7)
    print(f"unlabelled: rho of the map {judging.map_rho(lake, preset, exact):.3f}")
    at_least("unlabelled: purity", purity, 0.9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=TARGETS)
    preset = parser.parse_args().preset
    with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as new:
        before = released_seconds(preset, Path(old))
        now, most = learning_seconds(run_bte("run", preset, "--lake", new)), TARGETS[preset].time
        measured = f"{now:.0f} s, {now / before:.2f} of the release's {before:.0f} s"
        verdict("train and encode", measured, f"{most:.2f}", now <= most * before)
        judge(lake := Lake(new), preset)
        judge_import(lake, preset)
        if preset == "coord_ring":
            judge_unlabelled(lake, preset)


if __name__ == "__main__":
    main()
