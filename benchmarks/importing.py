"""Peak memory of `bte import jaxaht` on a made-up 1 GB dataset of LBF-like episodes."""

import multiprocessing
import pickle
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.process import run_bte
from benchmarks.verdicts import verdict


def make_up(folder: Path) -> None:
    rng, names = np.random.default_rng(0), [f"agent_{index}" for index in range(23)]
    labels = [f"{teammate}_br_for_{partner}" for teammate in names for partner in names]
    for file, per_pair in (("train", 600), ("val", 5)):
        episodes = [
            (rng.integers(-1, 7, (length, 15), np.int32), label)
            for label in labels
            for length in rng.integers(5, 101, per_pair)
        ]
        with (folder / f"{file}_episodes.pkl").open("wb") as out:
            pickle.dump({"episodes": episodes}, out, protocol=4)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, "data")).mkdir()
        maker = multiprocessing.Process(target=make_up, args=(data,))
        maker.start()
        maker.join()
        size = sum(file.stat().st_size for file in data.iterdir())
        arguments = ["import", "jaxaht", folder, "--name", "made-up", "--lake", f"{folder}/lake"]
        used = run_bte(*arguments, every=0.2)
    seconds, peak = used.seconds, used.memory
    limit = 1.5 * size + 1e9
    measured = f"{peak / 1e9:.2f} GB for {size / 1e9:.2f} GB of pickles, in {seconds:.0f} s"
    verdict("import", measured, f"{limit / 1e9:.2f} GB", peak < limit)


if __name__ == "__main__":
    main()
