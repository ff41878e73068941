"""JaxAHT's published t-SNE dataset, and the way in to its human play."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
import safetensors.numpy

from bte_pipelines.config.jaxaht.checkpoints import restore
from bte_pipelines.config.jaxaht.locations import fetch
from bte_pipelines.config.jaxaht.names import owner, spelled
from bte_pipelines.sources.importers import human_play, safe_pickle
from bte_pipelines.sources.importers.options import Options, as_list, one_of
from bte_pipelines.sources.importers.origin import Origin
from bte_pipelines.sources.importers.part import Part, in_batches
from bte_pipelines.sources.importers.recording import Recording, store
from bte_pipelines.sources.importers.splitting import CLASS
from bte_schemas.errors import InputError
from bte_schemas.names import check_teammate_name
from bte_schemas.record import Classifier
from bte_storage import Lake

_FILES = {"train": "train_episodes.pkl", "test": "val_episodes.pkl"}
_JOINT = "_br_for_"


def import_jaxaht(
    source: str | os.PathLike[str],
    *,
    name: str,
    lake: Lake | str | os.PathLike[str] | None = None,
    view: str | None = None,
    labels: Sequence[str] = (),
    no_labels: bool = False,
    seed: int = 0,
    replace: bool = False,
) -> None:
    """Do what `bte import jaxaht` does."""
    study, (source, *more) = Lake.of(lake).vacant(name, replace), as_list(source)
    if more:
        raise InputError("`bte import jaxaht` takes one file or folder.")
    path, options = fetch(source), Options(labels, no_labels, seed=seed, replace=replace)
    played = [path] if path.is_file() else sorted(path.rglob(human_play.FILE_NAME))
    if played and not (path / "data" / _FILES["train"]).exists():
        chosen = one_of("--view", view or "agents", human_play.VIEWS)
        store(human_play.human_play(source, played, chosen), study, options)
    elif view or labels or no_labels or seed:
        raise InputError(
            "--view, --label, --no-labels and --seed are only for JaxAHT's human play."
        )
    else:
        store(_dataset(source, path), study, options)


def _dataset(source: str, folder: Path) -> Recording:
    paths = {split: folder / "data" / file for split, file in _FILES.items()}
    for path in paths.values():
        if not path.is_file():
            raise InputError(
                f"There is no {path}. Give the folder with `data/`, or {human_play.FILE_NAME}."
            )
    episodes = {split: _episodes(path) for split, path in paths.items()}
    pairs = _pairs({label for some in episodes.values() for _, label in some})
    checkpoint, width = (
        folder / "classifier" / "trajectory_classifier",
        episodes["train"][0][0].shape[-1],
    )
    classifier = _classifier(checkpoint, pairs, width) if checkpoint.parent.exists() else None

    def parts() -> Iterator[Part]:
        for split, path in paths.items():
            first = 0
            for batch in in_batches(
                (episode, episode[0].nbytes) for episode in episodes.pop(split)
            ):
                obs, labels = zip(*batch, strict=True)
                teammates, partners = zip(*map(pairs.__getitem__, labels), strict=True)
                columns = {
                    "label": labels,
                    "split": split,
                    "teammate": teammates,
                    "partner": partners,
                }
                rows = pl.DataFrame(columns | {"source_index": range(first, first + len(batch))})
                yield Part.of(Origin(str(path), first), obs, rows)
                first += len(batch)

    return Recording(source, parts(), CLASS, classifier=classifier, best_responses=True)


def _episodes(path: Path) -> list[tuple[np.ndarray, str]]:
    content = safe_pickle.load(path)
    try:
        episodes = [(np.atleast_1d(array.value), label) for array, label in content["episodes"]]
    except (AttributeError, KeyError, TypeError, ValueError):
        episodes = []
    if not episodes or not all(isinstance(label, str) for _, label in episodes):
        raise InputError(f"{path} does not hold JaxAHT's list of (array, label) episodes.")
    return episodes


def _pairs(labels: set[str]) -> dict[str, tuple[str, str]]:
    """Each label's teammate and partner, in the teammate's spelling."""
    halves = {label: label.partition(_JOINT)[::2] for label in sorted(labels)}
    for label, names in halves.items():
        try:
            list(map(check_teammate_name, names))
        except ValueError as error:
            raise InputError(
                f"The label {label[:120]!r} is not <teammate>{_JOINT}<source>: {error}."
            ) from None
    teammates = {teammate for teammate, _ in halves.values()}
    owners = {source: owner(source, teammates) for _, source in halves.values()}
    # Two best responses to one teammate are two partners, so they keep their own names.
    partners = {
        source: own
        if own and (list(owners.values()).count(own) == 1 or spelled(own) == source)
        else source
        for source, own in owners.items()
    }
    return {label: (teammate, partners[source]) for label, (teammate, source) in halves.items()}


def _classifier(
    folder: Path, pairs: dict[str, tuple[str, str]], width: int
) -> tuple[Classifier, bytes]:
    """JaxAHT's weights under the `paper` encoder's names, in the order of our classes."""
    try:
        saved = restore(folder, "params", "config", "label_to_idx")
    except InputError as error:
        raise InputError(
            f"Cannot load the classifier: {error}. Remove `classifier/` to go without."
        ) from error
    config, places = saved["config"], saved["label_to_idx"]
    if places.keys() != pairs.keys() or config.get("obs_dim") != width:
        raise InputError(
            f"{folder} was trained on other labels or another observation size than `data/` has. "
            "Remove `classifier/` to go without."
        )
    order = [int(places[label]) for label in sorted(pairs, key=pairs.__getitem__)]
    weights = {
        name.replace("encoder/", "").replace("scan_lstm/", ""): np.ascontiguousarray(
            leaf[..., order] if "/classifier/" in name else leaf
        )
        for name, leaf in saved["params"].items()
    }
    sizes = Classifier(
        hidden=int(config["hidden_dim"]),
        latent=int(config["latent_dim"]),
        max_steps=int(config["max_seq_len"]),
    )
    return sizes, safetensors.numpy.save(weights)
