from itertools import permutations

import numpy as np
import polars as pl
import pytest

from bte_pipelines import InputError, import_episodes
from support import whole_episodes_of

OURS = ["episodes", "steps", "agents"]
RNG = np.random.default_rng(0)
OBS = RNG.integers(0, 99, (5, 8, 2, 3))
ACTIONS, REWARDS = RNG.integers(0, 4, (5, 7, 2)), RNG.integers(0, 9, (5, 7)).astype(float)


def ordered(axes):
    def moved(array, names):
        order = [names.index(axis) for axis in axes if axis in names]
        return array.transpose([*order, *range(len(order), array.ndim)])

    each = {"obs": (OBS, OURS), "actions": (ACTIONS, OURS), "rewards": (REWARDS, OURS[:2])}
    return {name: moved(*given) for name, given in each.items()}


def assert_whole(lake):
    episodes = whole_episodes_of(lake, "s")
    np.testing.assert_array_equal([e["obs"] for e in episodes], OBS.reshape(5, 8, 6))
    np.testing.assert_array_equal([e["actions"] for e in episodes], ACTIONS)
    np.testing.assert_array_equal([e["rewards"] for e in episodes], REWARDS)


@pytest.mark.parametrize("axes", list(permutations(OURS)), ids=",".join)
def test_declared_axes_can_come_in_any_order(lake, tmp_path, axes):
    np.savez(tmp_path / "all.npz", **ordered(axes), team=list("aabbb"))

    import_episodes(tmp_path / "all.npz", name="s", lake=lake, axes=",".join(axes))

    assert_whole(lake)


@pytest.mark.parametrize("form", ["arrays", "dicts", "table"])
def test_agents_before_steps_are_refused_until_declared(lake, form):
    given = ordered(["episodes", "agents", "steps"])
    if form != "arrays":
        table = pl.DataFrame({name: array.tolist() for name, array in given.items()})
        given = table if form == "table" else table.to_dicts()

    with pytest.raises(InputError, match="--axes episodes,agents,steps"):
        import_episodes(given, name="s", lake=lake)
    import_episodes(given, name="s", lake=lake, axes="episodes, agents, steps")

    assert_whole(lake)


def test_a_file_for_each_episode_of_a_team_is_never_read_as_many_short_ones(lake, tmp_path):
    for name, steps in (("with_final", 8), ("without", 7)):
        (folder := tmp_path / name).mkdir()
        for at in range(5):
            np.savez(
                folder / f"{at}", obs=OBS[at, :steps], actions=ACTIONS[at], rewards=REWARDS[at]
            )

    import_episodes(tmp_path / "with_final", name="s", lake=lake)
    assert_whole(lake)
    with pytest.raises(InputError, match="--axes steps,agents"):
        import_episodes(folder, name="t", lake=lake)
    import_episodes(folder, name="t", lake=lake, axes="steps,agents")
    assert lake.table("t", "episodes").collect()["length"].to_list() == [7] * 5


@pytest.mark.parametrize("axes", ["episodes", "steps,steps", "steps,width"])
def test_axes_that_make_no_sense_are_refused(lake, axes):
    with pytest.raises(InputError, match="--axes is"):
        import_episodes({"obs": OBS}, name="s", lake=lake, axes=axes)


def test_labels_that_fit_the_second_axis_are_not_dropped(lake):
    given = {"obs": OBS.swapaxes(0, 1), "team": np.array(list("aabbb"))}

    with pytest.raises(InputError, match="--axes steps,episodes"):
        import_episodes(given, name="s", lake=lake)
