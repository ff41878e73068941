import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from bte_pipelines import import_episodes
from bte_pipelines.config import settings
from bte_schemas.names import slug
from support import BTE, POLICIES, bte, user_environment

CLEAN = "teammates:\n  - seq_agent_lexi\n  - entitled_agent\nepisodes:\n  train: 7\n"


def assert_refused(reply, lake, cause):
    assert (reply.code, reply.out) == (2, "")
    assert cause in reply.err
    assert len(reply.err.splitlines()) == 1
    assert not Path(lake.url).exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--set", "episodes.trian=5"], "Did you mean 'episodes.train'?"),
        (["--set", "epochs=5"], "Did you mean 'train.epochs'?"),
        (["--set", "Seed=5"], "Did you mean 'seed'?"),
        (["--set", "teammates=[seq_agent_lexy]"], "Did you mean 'seq_agent_lexi'?"),
        (["--set", "teammates=[{name: a, polcy: b}]"], "Did you mean 'policy'?"),
        (["--set", "teammates=[entitled_agent, entitled_agent]"], "listed twice"),
        (["--set", "teammates=[]"], "at least 1"),
        (["--set", "teammates=[{name: '=1+1', policy: entitled_agent}]"], "formula"),
        (["--set", "teammates=[{name: a, policy: gone.safetensors}]"], "no weights file"),
        (["--set", "teammates=[a\N{ZERO WIDTH SPACE}b]"], "zero width space"),
        (["--set", "game=lbf7x7"], "Did you mean 'lbf_7x7'?"),
        (["--set", "episodes.train=0"], "episodes.train is 0, but it should be greater than 0"),
        (["--set", "episodes.val=-3"], "episodes.val is -3"),
        (["--set", "episodes.test=true"], "valid integer"),
        (["--set", "episodes.test=99999999999"], "less than or equal to 10000000"),
        (["--set", "episodes=5"], "takes the keys train, val, test"),
        (["--set", "train.epochs=0"], "train.epochs is 0"),
        (["--set", "train.recipe=quick"], "'fast', 'paper'"),
        (["--set", "seed=1", "--set", "seed=2"], "given twice"),
        (["--set", "seed"], "KEY=VALUE"),
        (["--set", "seed=["], "--set seed, line 1"),
        (["--until", "colect"], "Did you mean 'collect'?"),
        *((["--name", name], "cannot name a study") for name in ("..", "../x", "/x", "a/b", "")),
    ],
)
def test_bad_arguments_are_refused_in_one_line_before_anything_is_written(lake, arguments, cause):
    assert_refused(bte(lake, "run", "demo", *arguments), lake, cause)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "  train: 8\n", 'line 6: found duplicate key "train"'),
        (CLEAN + "episodes.train: 8\n", "episodes.train is given twice"),
        (CLEAN + "sed: 1\n", "Did you mean 'seed'?"),
        (CLEAN + "\tseed: 1\n", "line 6"),
        (CLEAN + "# caf\xe9\n", "Save it as UTF-8"),
        (CLEAN + "seed: !!python/object/apply:os.getpid []\n", "line 6"),
        (CLEAN + "seed: " + "9" * 5000, "not valid YAML"),
        ("", "holds no keys"),
        ("seed: 1", "teammates is missing"),
        ("a: &a [1, 1]\nb: [*a, *a]", "alias"),
        ("[" * 5000, "deeper than the limit"),
        ("#" * 200_000, "over the limit"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_file_is_refused_by_its_cause(lake, tmp_path, text, cause):
    (tmp_path / "bad.yaml").write_bytes(text.encode("latin-1"))

    assert_refused(bte(lake, "run", tmp_path / "bad.yaml"), lake, cause)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("7", "7e0").encode(),
        CLEAN.replace("\n", "\r\n\r\n").encode(),
        f"---\n{CLEAN}train:\n".encode(),
        CLEAN.replace("episodes:\n  ", "episodes.").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(lake, tmp_path, data):
    (tmp_path / "Mine.YML").write_bytes(data)

    request = settings.load(tmp_path / "Mine.YML", {}, lake)

    assert request.config.names == ["entitled_agent", "seq_agent_lexi"]
    assert (request.config.episodes.train, request.default_name) == (7, "Mine")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"kernel0": np.zeros((24, 64), np.float32)}, "lbf_7x7 needs (15, 64)"),
        ({"bias1": np.full(64, np.nan, np.float32)}, "bias1 holds NaN"),
        ({"extra": np.zeros(1)}, "is not an MLP"),
        (None, "cannot be read as safetensors"),
    ],
)
def test_unusable_weights_are_refused_by_name(lake, tmp_path, change, cause):
    data = safetensors.numpy.save(POLICIES["br_for_seq_agent_col"].params | (change or {}))
    (tmp_path / "mine.safetensors").write_bytes(data if change else data[:100])
    (tmp_path / "p.yaml").write_text("teammates: [{name: mine, policy: mine.safetensors}]")

    assert_refused(bte(lake, "run", tmp_path / "p.yaml"), lake, cause)


def test_an_unknown_pipeline_gets_a_suggestion(lake):
    assert_refused(bte(lake, "run", "dmeo"), lake, "Did you mean 'demo'?")


def test_a_folder_that_is_not_a_study_is_never_written_or_replaced(lake):
    thesis = Path(lake.url, "demo", "results", "thesis.txt")
    thesis.parent.mkdir(parents=True)
    thesis.write_text("mine")

    reply = bte(lake, "run", "demo", "--replace")

    assert (reply.code, thesis.read_text()) == (2, "mine")
    assert "is not a study" in reply.err


@given(st.sets(st.text("aA./+~ é_", min_size=1, max_size=4), min_size=2, max_size=8))
def test_names_get_distinct_and_harmless_file_names(names):
    slugs = {slug(name).casefold() for name in names}

    assert len(slugs) == len(names)
    assert not set("".join(slugs)) & set("./+ ")


@pytest.mark.parametrize("arguments", [["--help"], ["sql", "demo", "FROM pairs"]])
def test_light_commands_import_neither_jax_nor_ray(finished, arguments):
    script = (
        "import atexit, sys; from bte_pipelines.cli import main;"
        "atexit.register(lambda: print('heavy:', {'jax', 'ray'} & set(sys.modules))); main()"
    )

    command = [sys.executable, "-c", script, "--lake", finished.lake.url, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)

    assert done.stdout.endswith("heavy: set()\n")


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("embed:\n  perplexity:", "embed.perplexity", 30),
        ("seed:\N{NO-BREAK SPACE}3", "seed", 3),
        ("train:\n\N{NO-BREAK SPACE} epochs: '4'", "train.epochs", 4),
        ('embed: {perplexity: "7.5"}', "embed.perplexity", 7.5),
        ("population: {bundled: no}", "population.bundled", False),
        ("train.labels: Off", "train.labels", False),
    ],
)
def test_values_as_people_type_them_mean_what_they_look_like(lake, tmp_path, line, key, value):
    (tmp_path / "p.yaml").write_text(CLEAN + line)

    assert attrgetter(key)(settings.load(tmp_path / "p.yaml", {}, lake).config) == value


def test_the_typed_files_are_accepted(reference, lake):
    configs = {
        f.stem: settings.load(f, {}, lake).config for f in (reference.parent / "typed").iterdir()
    }

    assert (configs["nbsp_after_key"].seed, configs["nbsp_in_name"].names) == (3, ["slow one"])


@pytest.mark.parametrize("key", ["seed", "episodes.train", "train.max_steps", "embed.perplexity"])
@pytest.mark.parametrize("digits", ["9", "0x9"])
def test_a_number_of_100_000_digits_is_refused_in_a_short_line(lake, key, digits):
    reply = bte(lake, "run", "demo", "--set", f"{key}={digits}{'9' * 100_000}")

    assert_refused(reply, lake, key)
    assert len(reply.err) < 400


def test_an_ascii_locale_reads_and_prints_accented_names(lake):
    import_episodes({"obs": np.ones((3, 1, 1)), "team": ["Zoë"] * 3}, name="café", lake=lake)
    env = user_environment(LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")

    done = subprocess.run([BTE, "ls", "café", "--lake", lake.url], env=env, capture_output=True)

    assert "Teammates: Zoë" in done.stdout.decode(), done.stderr
