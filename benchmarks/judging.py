"""What a finished study's tables say of its latents and its map."""

import numpy as np
import polars as pl
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.stats import spearmanr

from bte_storage import Lake


def pooled(lake: Lake, study: str, view: str) -> float:
    rows = lake.table(study, view).filter(split="test")
    return rows.select(pl.sum("correct") / pl.sum("n")).collect().item()


def distances(lake: Lake, study: str) -> np.ndarray:
    rows = lake.table(study, "distances").sort("teammate", "other").collect()
    return rows["distance"].to_numpy().reshape(rows["teammate"].n_unique(), -1)


def rho(one: np.ndarray, other: np.ndarray) -> float:
    return spearmanr(*(squareform(matrix, checks=False) for matrix in (one, other))).statistic


def centres(points: np.ndarray, names: pl.Series) -> np.ndarray:
    """The distances between each name's mean point."""
    return squareform(pdist([points[names == name].mean(0) for name in sorted(set(names))]))


def latents(lake: Lake, study: str, own: bool = True) -> tuple[np.ndarray, pl.DataFrame]:
    """Of the test episodes with the teammate's own partner, or with another."""
    rows = lake.table(study, "latents").filter(
        pl.col("own_br").fill_null(True) == own, split="test"
    )
    found = rows.collect()
    return np.array(found["latent"].to_list()), found


def latent_rho(lake: Lake, study: str, exact: np.ndarray) -> float:
    points, rows = latents(lake, study)
    return rho(centres(points, rows["teammate"]), exact)


def map_rho(lake: Lake, study: str, exact: np.ndarray) -> float:
    rows = lake.table(study, "tsne").filter(split="test").collect()
    return rho(centres(rows["x", "y"].to_numpy(), rows["teammate"]), exact)


def landing_with_partner(lake: Lake, study: str) -> float:
    """Of a mismatched episode's ten nearest own-partner ones, its partner's share over chance."""
    (own, known), (other, rows) = latents(lake, study), latents(lake, study, own=False)
    some = np.arange(0, len(rows), len(rows) // 5000 + 1)
    near = known["teammate"].to_numpy()[cdist(other[some], own).argsort(1)[:, :10]]
    return (near == rows["partner"].to_numpy()[some, None]).mean() * known["teammate"].n_unique()
