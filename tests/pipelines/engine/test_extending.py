"""A stage, a source and a game from outside the package, each with one line in a registry."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import bte_pipelines
from bte.games.base import Game
from bte.games.registry import GAMES
from bte.policies.policy import Policy
from bte.rollout.loop import Episodes
from bte_pipelines import import_episodes, registry, run
from bte_pipelines.engine import POLICIES, TEAMMATES, Source, Stage, StudyWriter, Table
from bte_pipelines.sources.importers.options import Options
from bte_pipelines.sources.importers.origin import Origin
from bte_pipelines.sources.importers.part import Part
from bte_pipelines.sources.importers.recording import Recording, store
from bte_pipelines.tables.episodes import episodes_table
from bte_schemas.errors import ContradictionError
from bte_schemas.record import ObsLayout, PolicyRecord, StudyRecord
from bte_storage import Lake
from support import TINY, bte, rows, written


def count_steps(inputs, output, executor):
    def count(shard):
        return sum(inputs.read(shard, ["length"])["length"].to_pylist())

    steps = sum(executor.map(count, zip(inputs.shards())))
    pairs = len(inputs.table("pairs").collect())
    output.publish_table("effort", pl.DataFrame({"steps": steps, "pairs": pairs}))


effort = Stage(
    "effort",
    count_steps,
    needs=["pairs"],
    writes={"effort": Table(pa.schema({"steps": pa.int64(), "pairs": pa.int64()}))},
    requires=[POLICIES],
)
tally = Stage("tally", lambda inputs, output, _: output.publish_notes([]), needs=["steps"])
misspelt = Stage("misspelt", count_steps, needs=["episode"])
nosy = Stage("nosy", lambda inputs, *_: inputs.table("pairs"), needs=["episodes"])


def import_walks(source, *, name, lake, replace=False):
    walks = [np.loadtxt(file, ndmin=2) for file in sorted(Path(source).iterdir())]
    columns = pl.DataFrame({"teammate": ["even", "odd"] * (len(walks) // 2), "length": "long"})
    recording = Recording(str(source), [Part.of(Origin(str(source)), walks, columns)])
    store(recording, Lake.of(lake).vacant(name, replace), Options(replace=replace))


@dataclass(frozen=True)
class Tug(Game):
    """Three players pull or rest, until the rope has moved by five."""

    name, seats, time_limit, actions, obs_dtype, obs_names = (
        "tug",
        3,
        6,
        2,
        "int8",
        ("rope", "seat"),
    )
    scripted: ClassVar = {
        name: Policy("fixed", {"chances": np.float32([1 - pull, pull])})
        for name, pull in {"idle": 0, "keen": 1}.items()
    }

    def reset(self, key):
        return jnp.int32(0)

    def step(self, rope, actions):
        return rope + sum(actions), jnp.float32(sum(actions)), rope + sum(actions) >= 5

    def observe_compact(self, rope, seat):
        return jnp.stack([rope, seat])

    def legal(self, rope, seat):
        return jnp.ones(2, bool)


class Referee(Source):
    """Plays in plain Python, with no rollout: a player pulls once for each letter of its name."""

    capabilities = (TEAMMATES,)

    def holds(self, config, imported):
        return config.game == "refereed"

    def game(self, inputs):
        return Tug()

    def admission(self, request, study, replace, until):
        def admit(study):
            config, obs = request.config, ObsLayout(dtype=Tug.obs_dtype, names=Tug.obs_names)
            if study.exists and (seed := study.record().config.seed) != config.seed:
                raise ContradictionError(study.name, f"seed {seed}", False)
            record = StudyRecord(game_version=1, random_scheme=1, obs=obs, config=config)
            keen = Tug.scripted["keen"]
            for name in config.names:  # A study knows its teammates by their stored policies.
                entry = PolicyRecord(kind=keen.kind, digest=keen.digest(), source=name)
                StudyWriter(study, record).store_policy("teammates", name, keen, entry)

        return admit

    def shard_size(self, inputs):
        return 4

    def play(self, inputs, missing, writer, executor):
        list(executor.map(writer.write, ([[(shard, refereed(shard))]] for shard in missing)))


def refereed(shard):
    count, pulls = len(shard.indices), len(shard.teammate) + len(shard.partner)
    played = Episodes(
        start_keys=np.zeros((count, 2), np.uint32),
        lengths=np.ones(count, int),
        terminated=np.full(count, pulls >= 5),
        obs=np.zeros((count, 2), np.int8),
        actions=np.ones((count, 3), np.int8),
        rewards=np.full(count, pulls, np.float32),
    )
    return episodes_table(shard, played, Tug())


def with_stage(monkeypatch, name):
    monkeypatch.setattr(registry, "STAGES", [f"{__name__}:{name}", *registry.STAGES])


def test_a_stage_gets_its_place_its_key_and_its_view(lake, monkeypatch):
    with_stage(monkeypatch, "effort")

    first, again = (run("demo", lake=lake, overrides=TINY, until="effort") for _ in range(2))
    grown = run("demo", lake=lake, overrides=TINY | {"episodes.test": 6}, until="effort")
    assert "effort" in bte(lake, "ls").out
    monkeypatch.undo()

    assert (first.computed, again.computed) == (["collect", "stats", "effort"], [])
    assert grown.computed == first.computed
    answer = bte(lake, "sql", "demo", "FROM effort", "--format=csv").out
    assert answer.split() == ["steps,pairs", f"{rows(lake)['length'].sum()},4"]
    assert "results/effort/" in bte(lake, "ls", "demo").out


def test_a_stage_runs_only_where_it_can_and_reads_only_what_it_needs(lake, monkeypatch):
    with_stage(monkeypatch, "effort")
    import_episodes({"obs": np.ones((6, 2, 1)), "team": ["a", "b"] * 3}, name="s", lake=lake)

    assert "effort" not in run("s", lake=lake, until="metrics").stages
    assert "imports come without policies" in bte(lake, "sql", "s", "FROM effort").err
    with_stage(monkeypatch, "nosy")
    with pytest.raises(LookupError, match="not among its `needs`"):
        run("s", lake=lake, until="nosy")


def test_a_stage_that_names_no_setting_still_follows_the_episodes(lake, monkeypatch):
    monkeypatch.setattr(registry, "STAGES", [*registry.STAGES[:2], f"{__name__}:tally"])
    changes = [{}, {}, {"episodes.val": 2}, {"teammates": TINY["teammates"][:1]}]

    runs = [run("demo", lake=lake, overrides=TINY | change, until="tally") for change in changes]

    assert ["tally" in each.computed for each in runs] == [True, False, True, True]
    with_stage(monkeypatch, "misspelt")
    with pytest.raises(LookupError, match="Did you mean 'episodes'"):
        run("demo", lake=lake, overrides=TINY)


def test_an_importer_gets_its_command_its_function_and_the_lakes_guarantees(
    lake, tmp_path, monkeypatch
):
    monkeypatch.setitem(registry.IMPORTERS, "walks", f"{__name__}:import_walks")
    (folder := tmp_path / "walks").mkdir()
    for number in range(6):
        np.savetxt(folder / f"{number}.txt", np.ones((2 + number % 2, 3)))

    assert bte(lake, "import", "walks", folder, "--name", "s").code == 0
    assert "--seed is not for" in bte(lake, "import", "walks", folder, "--name=t", "--seed=1").err
    bte_pipelines.import_walks(folder, name="s", lake=lake, replace=True)

    assert run("s", lake=lake, until="stats").table("pairs").collect()["mean_length"].to_list() == [
        2,
        3,
    ]
    assert set(rows(lake, "s")["source_length"]) == {"long"}
    assert bte(lake, "check", "s").code == 0


def test_a_source_that_makes_episodes_is_asked_only_for_those_that_are_missing(lake, monkeypatch):
    monkeypatch.setattr(registry, "SOURCES", [f"{__name__}:Referee", *registry.SOURCES])

    def play(changes, **options):
        overrides = TINY | {"game": "refereed", "teammates": ["i", "iii"], "episodes.train": 6}
        return run("demo", lake=lake, overrides=overrides | changes, until="ceiling", **options)

    first, again = play({}), play({})
    kept = written(lake, "demo/episodes/train/*")
    min(written(lake, "demo/episodes/val/*")).write_bytes(b"damaged")
    assert bte(lake, "check", "demo").code == 1
    grown = play({"episodes.train": 8})

    assert (first.computed, again.computed) == (["collect", "stats", "metrics"], [])
    assert kept.items() < written(lake, "demo/episodes/train/*").items()
    pairs = grown.table("pairs").select("n", "mean_return").collect()
    assert pairs.rows() == [(8 + 3 + 5, pulls) for pulls in (2, 4, 4, 6)]
    assert bte(lake, "check", "demo").code == 0
    with pytest.raises(ContradictionError, match="was made with seed 0"):
        play({"seed": 1})
    assert len(play({"seed": 1}, replace=True).table("stored_episodes").collect()) == 4 * 14


def test_a_game_of_three_seats_is_learned_played_scored_and_replayed(lake, monkeypatch):
    monkeypatch.setitem(GAMES, "tug", Tug())
    teammates = ["idle", {"name": "keen", "best_response": "random"}]
    overrides = TINY | {"game": "tug", "teammates": teammates, "population.steps": 100_000}

    outcome = run("demo", lake=lake, overrides=overrides | {"train.epochs": 1}, until="encode")
    run("demo", lake=lake, overrides=overrides, until="ceiling")

    steps = rows(lake, table="steps").join(rows(lake).drop("actions"), on="episode_id")
    learned, random = (
        np.array(steps.filter("own_br", teammate=name)["actions"].to_list())
        for name in ("idle", "keen")
    )
    assert (learned.mean(0).round().tolist(), random[:, 0].min()) == ([0, 1, 1], 1)
    assert 0.3 < (random[:, 1] == random[:, 2]).mean() < 0.7
    assert outcome.stages[-1] == "encode"
    assert (
        lake.table("demo", "ceiling").collect().select("n", "correct_teammate").rows()
        == [(5, 5)] * 4
    )
    assert bte_pipelines.replay("demo", "idle/keen/test/0", lake=lake).startswith(b"GIF")
