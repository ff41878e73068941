"""Logistic regression on summaries of episodes, which an encoder has to beat."""

import warnings

import numpy as np
from jaxtyping import Float, Int
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from bte.encoder.sequences import Sequences
from bte.encoder.task import Task

_MOST_COLUMNS = 256
_ITERATIONS = 60


def summaries(episodes: Sequences, task: Task) -> Float[np.ndarray, "episodes features"]:
    """The length, each action's share or mean, and each column's mean, spread, ends and pace."""
    starts, lengths = episodes.starts, episodes.lengths[:, None]

    def mean(by_step: np.ndarray) -> np.ndarray:
        return np.asarray(np.add.reduceat(by_step, starts, dtype=float) / lengths)

    def moments(by_step: np.ndarray) -> list[np.ndarray]:
        centre = mean(by_step)
        return [centre, np.sqrt((mean(np.square(by_step, dtype=float)) - centre**2).clip(0))]

    obs = episodes.frames[:, :: -(-episodes.frames.shape[1] // _MOST_COLUMNS)].astype(np.float32)
    pace = abs(np.diff(obs, axis=0, prepend=obs[:1]))
    pace[starts] = 0
    if task.actions.choices:
        acted = [mean(episodes.actions == place) for place in range(len(task.actions.choices))]
    else:
        acted = moments(np.nan_to_num(episodes.actions))
    parts = [
        lengths,
        *acted,
        *moments(obs),
        mean(pace),
        obs[starts],
        obs[starts + lengths[:, 0] - 1],
    ]
    return np.hstack(parts, dtype=np.float32)


def guess_classes(
    train: Float[np.ndarray, "known features"],
    labels: Int[np.ndarray, "known"],
    test: Float[np.ndarray, "episodes features"],
    task: Task,
) -> Int[np.ndarray, "episodes"]:
    """The teammate and the partner have a regression each, which a whole row of pairs teaches."""
    scaler, scores = StandardScaler().fit(train), np.zeros((len(test), len(task.pairs)))
    for places in task.places:
        by_name = np.full((len(test), places.max() + 1), -np.inf)
        by_name[:, np.unique(places[labels])] = 0
        if len(set(places[labels])) > 1:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model = LogisticRegression(C=0.1, max_iter=_ITERATIONS)
                model.fit(scaler.transform(train), places[labels])
            by_name[:, model.classes_] = np.log(model.predict_proba(scaler.transform(test)) + 1e-30)
        scores += by_name[:, places]
    return np.asarray(scores.argmax(1))
