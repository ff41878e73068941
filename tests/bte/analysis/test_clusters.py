import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from bte.analysis.clusters import find_clusters


def clustered(points):
    return find_clusters(points, seed=0).of(points)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("count", [40, 1000])
@pytest.mark.parametrize("shape", ["ball", "line", "heavy tails", "square"])
def test_one_mass_of_any_shape_is_one_cluster(seed, count, shape):
    rng = np.random.default_rng(seed)
    points = {
        "ball": rng.normal(size=(count, 16)),
        "line": rng.uniform(-30, 30, (count, 1)) + rng.normal(size=(count, 4)),
        "heavy tails": rng.standard_t(2, (count, 3)),
        "square": rng.random((count, 2)),
    }[shape]

    assert set(clustered(points)) == {0}


@pytest.mark.parametrize("sizes", [[60, 60], [1000, 200, 80], [100] * 12])
def test_separate_groups_are_found_and_numbered_by_size(sizes):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    points = 5 * np.eye(12)[group] + rng.normal(size=(len(group), 12))

    found = clustered(points)

    assert adjusted_rand_score(group, found) > 0.9
    assert found.max() + 1 == len(sizes)
    assert np.bincount(found)[0] >= 0.9 * np.bincount(found).max()


def test_identical_latents_are_one_cluster():
    assert set(clustered(np.zeros((50, 4)))) == {0}
