"""Which factors predict a metric, by a random forest that is judged on episodes it has not seen."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import r2_score
from sklearn.model_selection import GroupKFold

from bte.analysis.compare.design import as_text

MOST_EPISODES = 10_000
LEAST_R2 = 0.02
"""A forest below this on held-out episodes predicts nothing, and its importances mean nothing."""

_FOLDS = 5
_SHUFFLES = 3
_FEWEST_EPISODES = 10
_MOST_DUMMIES = 8
"""A tree peels dummies off one at a time, so more levels are numbered, which it can halve."""


def importance(
    episodes: pl.DataFrame, features: Sequence[str], targets: Mapping[str, pl.Expr], seed: int
) -> pl.DataFrame | None:
    """One forest for all `targets`, each standardised. None if there is too little to fit one.

    Episodes that share a start state stay in one fold. A factor's columns are shuffled together.
    """
    rows = episodes.filter(pl.all_horizontal(value.is_finite() for value in targets.values()))
    y = rows.select(**targets).to_numpy()
    features = [name for name in features if rows[name].n_unique() > 1]
    groups = rows["start_state" if "start_state" in rows.columns else "episode_id"]
    if len(rows) < _FEWEST_EPISODES or groups.n_unique() < 2 or not features or not y.std(0).all():
        return None
    y = ((y - y.mean(0)) / y.std(0)).squeeze()
    blocks = [_columns(rows, name) for name in features]
    x, owner = np.hstack(blocks), np.repeat(range(len(blocks)), [b.shape[1] for b in blocks])
    rng = np.random.default_rng(seed)
    predicted, impurity = np.empty((1 + len(features) * _SHUFFLES, *y.shape)), []
    folds = GroupKFold(min(_FOLDS, groups.n_unique()))
    for fitted, held_out in folds.split(x, groups=groups.rank("dense").to_numpy()):
        forest = RandomForestRegressor(50, min_samples_leaf=5, random_state=seed % 2**32, n_jobs=2)
        forest.fit(x[fitted], y[fitted])
        impurity.append(np.bincount(owner, forest.feature_importances_))
        variants = np.tile(x[held_out], (len(predicted), 1, 1))
        for place, variant in enumerate(variants[1:]):
            columns = owner == place // _SHUFFLES
            variant[:, columns] = rng.permutation(variant[:, columns])
        guesses = forest.set_params(n_jobs=1).predict(variants.reshape(-1, x.shape[1]))
        predicted[:, held_out] = guesses.reshape(len(predicted), -1, *y.shape[1:])
    whole, *shuffled = (r2_score(y, guess) for guess in predicted)
    return pl.DataFrame(
        {
            "feature": features,
            "impurity": np.mean(impurity, axis=0),
            "permutation": whole - np.reshape(shuffled, (-1, _SHUFFLES)).mean(1),
        }
    ).with_columns(
        target=pl.lit(" + ".join(targets)),
        n=len(rows),
        held_out_r2=whole,
        predictive=bool(whole >= LEAST_R2),
    )


def _columns(rows: pl.DataFrame, name: str) -> np.ndarray:
    if rows[name].dtype.is_numeric():
        return rows.select(name).to_numpy().astype(np.float32)
    if rows[name].n_unique() > _MOST_DUMMIES:
        return rows.select(as_text(name).rank("dense")).to_numpy().astype(np.float32)
    return rows.select(as_text(name)).to_dummies().to_numpy().astype(np.float32)
