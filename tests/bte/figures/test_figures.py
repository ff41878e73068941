import io
import itertools

import matplotlib.colors
import matplotlib.image
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bte.analysis.embedding import map_latents
from bte.figures.colours import marks
from bte.figures.labels import labels
from bte.figures.maps import tsne_figure
from bte.figures.matrices import confusion_figure
from bte.figures.style import render

NAMES = [f"teammate_{index:02}" for index in range(23)]


@pytest.mark.parametrize(
    ("latents", "reason"),
    [
        (np.ones((50, 8)), "identical"),
        (np.eye(3), "needs 4 episodes"),
        (np.full((50, 8), np.nan), "not finite"),
    ],
)
def test_latents_that_cannot_be_mapped_get_a_reason_in_the_figure(latents, reason):
    made = map_latents(latents, 30)

    figure = tsne_figure(pl.DataFrame(), NAMES, "test", made.note)

    assert made.points is None
    assert reason in figure.axes[0].texts[0].get_text()


@pytest.mark.parametrize("latents", [np.eye(4), np.eye(12), np.eye(2).repeat(60, axis=0)])
def test_few_or_repeated_latents_give_a_finite_map(latents):
    made = map_latents(latents, 30)

    assert made.points.shape == (len(latents), 2)
    assert np.isfinite(made.points).all()
    assert ("lowered" in made.note) == (len(latents) < 91)


def test_separate_clusters_stay_separate_and_the_map_is_repeatable():
    group = np.arange(150) // 50
    latents = np.random.default_rng(0).normal(size=(150, 8)) + 20 * np.eye(8)[group]

    points = map_latents(latents, 30).points

    distances = np.linalg.norm(points[:, None] - points, axis=-1) + 1e9 * np.eye(150)
    np.testing.assert_array_equal(group[distances.argmin(1)], group)
    np.testing.assert_array_equal(map_latents(latents, 30).points, points)


# Machado, Oliveira and Fernandes's matrices: protanopia, deuteranopia and tritanopia.
@pytest.mark.parametrize(
    "vision",
    [
        [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
        [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
        [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
    ],
)
def test_colour_blind_readers_can_tell_the_first_eight_colours_apart(vision):
    light = np.array([matplotlib.colors.to_rgb(colour) for colour, _ in marks(8)]) ** 2.2
    seen = (light @ np.transpose(vision)).clip(0, 1) ** (1 / 2.2)

    assert min(np.linalg.norm(a - b) for a, b in itertools.combinations(seen, 2)) > 0.1


def test_23_teammates_differ_in_colour_and_close_colours_differ_in_shape():
    for (colour, shape), (other_colour, other_shape) in itertools.combinations(marks(23), 2):
        gap = np.linalg.norm(np.subtract(*map(matplotlib.colors.to_rgb, (colour, other_colour))))
        assert gap > (0.3 if shape == other_shape else 0.1)


def test_each_of_529_classes_gets_its_own_pixels_and_true_pairs_are_rows():
    pairs = pl.DataFrame(
        list(itertools.product(NAMES, NAMES)), ["teammate", "partner"], orient="row"
    )
    counts = pairs.with_columns(
        predicted_teammate="teammate", predicted_partner=pl.lit(NAMES[2]), n=7
    )
    figure = confusion_figure(counts, NAMES, NAMES, "test")

    figure.set_layout_engine("constrained")

    height = len(matplotlib.image.imread(io.BytesIO(render(lambda: figure)["png"])))

    matrix = figure.axes[0].images[0].get_array()
    np.testing.assert_array_equal(matrix.argmax(1), np.arange(529) // 23 * 23 + 2)
    assert figure.axes[0].get_position().height * height / 529 >= 3
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == NAMES


@given(st.sets(st.text("ab实试", max_size=2), min_size=2, max_size=6), st.integers(0, 60))
def test_distinct_names_get_distinct_short_labels(middles, at):
    shown = labels(f"{'x' * at}{middle}{'y' * (60 - at)}" for middle in middles).values()

    assert (len(set(shown)), max(map(len, shown)) < 50) == (len(middles), True)


@pytest.mark.filterwarnings("error:Glyph")
def test_names_in_any_script_are_drawn_in_letters():
    names = ["实验一", "テスト", "시험", "é"]
    points = pl.DataFrame({"teammate": names, "x": range(4), "y": range(4)})
    figure = tsne_figure(points, names, "实验一", "")

    render(lambda: figure)

    first, *_, last = (text.get_text() for text in figure.legends[0].texts)
    assert (first in ("实验一", "ShiYanYi"), last) == (True, "é")


def test_of_1000_classes_the_commonest_mistakes_are_drawn():
    names = [f"c{at}" for at in range(1000)]
    said = {"c700": "c3"}
    counts = pl.DataFrame(
        {"teammate": names, "predicted_teammate": [said.get(name, name) for name in names], "n": 5}
    ).with_columns(partner=pl.lit(""), predicted_partner=pl.lit(""))

    axes = confusion_figure(counts, names, [""], "test").axes[0]

    assert [label.get_text() for label in axes.get_yticklabels()][:2] == ["c700", "c3"]
    assert axes.images[0].get_array()[:2, :2].tolist() == [[0, 1], [0, 1]]
