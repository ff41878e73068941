"""The encoder on imports whose answers are known, and on a game from JaxMARL. Takes a seed."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.linear_model import RidgeCV
from sklearn.metrics import adjusted_rand_score, r2_score

from benchmarks import families, judging
from benchmarks.verdicts import at_least, verdict
from bte_pipelines import import_episodes, run
from bte_pipelines.executors.ray_executor import RayExecutor
from bte_storage import Lake

CLOSE = {
    "linear": 0.4,
    "tabular": 0.4,
    "sticky": 0.6,
    "continuous": 0.35,
    "late": 0.4,
    "neural": 0.2,
    "careless": 0.8,
}
APART = {"linear": 2.0, "tabular": 2.0, "continuous": 1.5, "late": 2.0, "neural": 1.0}
"""Without labels, only teammates that one episode tells apart can form clusters."""

_REFERENCE = """
import jaxmarl
from bte.games.adapter import adapt

def game():
    return adapt(jaxmarl.make("MPE_simple_reference_v3"), time_limit=25, has_goal=False)
"""
_PIPELINE = """
game: reference_game:game
teammates:
  - random
  - {name: a, learn: {method: self_play, steps: 200000, seed: 0}}
  - {name: b, learn: {method: self_play, steps: 200000, seed: 1}}
population: {steps: 100000}
episodes: {train: 100, val: 20, test: 30}
"""


def by_source(lake: Lake, study: str, view: str) -> pl.DataFrame:
    episodes = lake.table(study, "episodes").select("episode_id", "source_index")
    return lake.table(study, view).join(episodes, "episode_id").collect()


def labelled(lake: Lake, name: str, family: families.Family) -> None:
    import_episodes(family.columns, name=name, lake=lake)
    run(name, lake=lake, until="encode")
    tested = by_source(lake, name, "latents").filter(split="test")["source_index"]
    best = (family.log_likelihoods.argmax(1) == family.played)[tested].mean()
    ours = judging.pooled(lake, name, "accuracy")
    at_least(f"{name}: accuracy {ours:.3f} over the best, {best:.3f}", ours / best, 0.9)
    at_least(f"{name}: rho of the latents", judging.latent_rho(lake, name, family.distance), 0.9)
    at_least(
        f"{name}: rho of distances",
        judging.rho(judging.distances(lake, name), family.distance),
        0.9,
    )


def unlabelled(lake: Lake, name: str, family: families.Family) -> None:
    import_episodes({"obs": family.obs, "actions": family.actions}, name=name, lake=lake)
    run(name, lake=lake, until="clusters")
    rows = by_source(lake, name, "clusters").filter(split="test")
    agreement = adjusted_rand_score(family.played[rows["source_index"]], rows["cluster"])
    at_least(
        f"{name}: adjusted Rand index of {rows['cluster'].n_unique()} clusters", agreement, 0.8
    )


def noise(lake: Lake, seed: int) -> None:
    import_episodes(families.noise(seed), name="noise", lake=lake)
    found = len(run("noise", lake=lake, until="clusters").table("cluster_summary").collect())
    verdict("clusters in noise", str(found), "1", found == 1)


def spread(lake: Lake, seed: int) -> None:
    columns, parameter, exact = families.hidden_parameter(seed)
    import_episodes(columns, name="hidden", lake=lake)
    run("hidden", lake=lake, until="encode")
    rows = by_source(lake, "hidden", "latents").filter(teammate="t00")
    latents, at = np.array(rows["latent"].to_list()), rows["source_index"].to_numpy()
    test = (rows["split"] == "test").to_numpy()
    fit = RidgeCV(np.logspace(-4, 1, 6)).fit(latents[~test], parameter[at[~test]])
    best = r2_score(parameter[at[test]], exact[at[test]])
    what = f"R² of a hidden parameter, where the exact likelihood gives {best:.2f}"
    at_least(what, fit.score(latents[test], parameter[at[test]]), 0.5)


def reference(lake: Lake, folder: Path) -> None:
    (folder / "reference_game.py").write_text(_REFERENCE)
    (folder / "reference.yaml").write_text(_PIPELINE)
    run(folder / "reference.yaml", lake=lake, until="embed")
    ours, best, simple = (
        judging.pooled(lake, "reference", v) for v in ("accuracy", "ceiling", "baseline")
    )
    at_least(
        f"simple_reference: accuracy {ours:.3f} over the ceiling, {best:.3f}", ours / best, 0.75
    )
    at_least("simple_reference: accuracy, against the baseline's", ours, simple)


def main(seed: int) -> None:
    with tempfile.TemporaryDirectory() as folder, RayExecutor() as cluster:
        cluster.ray()
        lake = Lake(Path(folder, "lake"))
        for name, gap in CLOSE.items():
            labelled(lake, name, families.FAMILIES[name](seed, gap))
        for name, gap in APART.items():
            unlabelled(lake, f"{name}_unlabelled", families.FAMILIES[name](seed, gap))
        noise(lake, seed)
        spread(lake, seed)
        reference(lake, Path(folder))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
