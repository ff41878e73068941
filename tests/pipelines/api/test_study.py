"""A whole run, and what a user does with it."""

import csv
import html
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from bte_pipelines import InputError, run
from bte_pipelines.config.settings import KEYS
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.plan import Plan
from bte_pipelines.engine.runner import bring_up_to_date
from bte_pipelines.executors.in_process import InProcessExecutor
from bte_pipelines.stages.train import train
from bte_schemas.tables import EPISODES, TRIAL_METRICS, TRIALS
from bte_storage.views import STORED
from support import ODD_NAME, ROOT, SMALL, bte, rows, user_environment, written


def sql(lake, statement):
    reply = bte(lake, "sql", "demo", statement, "--format", "json")
    assert reply.code == 0, reply.err
    return json.loads(reply.out)


def report_folder(lake):
    return Path(lake.url, "demo/results/report", lake.views("demo").record.keys["report"])


def test_the_encoder_learns_and_the_summary_counts_its_stored_predictions(finished):
    summary = json.loads((report_folder(finished.lake) / "summary.json").read_text())["test"]

    (counted,) = sql(
        finished.lake,
        """SELECT count(*) AS n,
                  avg(((predicted_teammate, predicted_partner) = (e.teammate, e.partner))::INT)
                      AS pair,
                  avg((predicted_partner = e.partner)::INT) AS partner
           FROM latents JOIN episodes e USING (episode_id) WHERE e.split = 'test'""",
    )

    assert summary["all_pairs"]["n"] == counted["n"] == 9 * 30
    assert summary["all_pairs"]["accuracy"] == pytest.approx(counted["pair"])
    assert summary["partner_only"]["accuracy"] == pytest.approx(counted["partner"])
    assert summary["all_pairs"]["accuracy_low"] > 0.5


def test_every_episode_has_one_latent_and_the_maps_show_own_br_episodes(finished):
    episodes = rows(finished.lake)
    plotted = episodes.filter("own_br", pl.col("split") != "val")

    assert episodes["episode_id"].is_unique().all()
    assert rows(finished.lake, table="latents")["episode_id"].equals(episodes["episode_id"])
    assert rows(finished.lake, table="tsne")["episode_id"].equals(plotted["episode_id"])


def test_every_published_output_is_made(finished):
    folder = report_folder(finished.lake)
    figures = ["tsne_train", "tsne_test", "confusion_train", "confusion_test"]

    for name in [*figures, "loss_curve", "accuracy_curve", "cross_play"]:
        assert (folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (folder / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    for split, n in (("train", 120), ("test", 30)):
        per_pair = pl.read_csv(folder / f"per_pair_{split}.csv")
        assert (per_pair["n"].to_list(), per_pair["own_br"].sum()) == ([n] * 9, 3)
    own = pl.read_csv(folder / "own_br.csv").row(0, named=True)
    assert (own["teammate"], own["n_train"], own["n_test"]) == (ODD_NAME, 120, 30)
    assert own["gap"] == pytest.approx(own["train_accuracy"] - own["test_accuracy"])


def test_the_report_is_one_file_in_which_names_stay_text(finished):
    page = Path(finished.report).read_text()
    markup = re.sub(r"<script>.*?</script>", "", page, flags=re.DOTALL)

    assert set(re.findall(r'(?:src|href)="(.{5})', markup)) == {"data:"}
    assert "<b>" not in markup
    assert ODD_NAME in html.unescape(page)


def test_a_finished_run_computes_nothing_and_prints_its_tables(copied):
    before = written(copied)

    outcome = run("demo", lake=copied, overrides=SMALL)
    reply = bte(copied, "run", "demo", *(f"--set={k}={json.dumps(v)}" for k, v in SMALL.items()))

    assert (outcome.computed, written(copied)) == ([], before)
    assert ODD_NAME in reply.out
    assert "partner only" in reply.out
    assert reply.out.endswith(f"Report: {outcome.report}\n")


def test_a_changed_setting_redoes_only_what_depends_on_it_and_destroys_nothing(copied):
    first, page = rows(copied, table="tsne"), Path(copied.url, "demo/report.html").read_bytes()

    changed = run(
        "demo", lake=copied, overrides=SMALL | {"episodes.test": 1, "embed.max_points": 150}
    )
    sampled = rows(copied, table="tsne")
    assert changed.computed == [
        "stats",
        "metrics",
        "ceiling",
        "roster",
        "encode",
        "baseline",
        "embed",
        "describe",
        "report",
    ]
    assert sampled["split"].to_list() == ["train"] * 150
    for note in ("A sample: 50 of each class", "No map: t-SNE needs 4 episodes"):
        assert note in Path(changed.report).read_text()

    restored = run("demo", lake=copied, overrides=SMALL)
    assert (restored.computed, Path(restored.report).read_bytes()) == ([], page)
    assert_frame_equal(rows(copied, table="tsne"), first)


def test_views_show_valid_results_and_hide_stale_ones(copied):
    run("demo", lake=copied, overrides=SMALL, until="stats")
    assert len(sql(copied, "FROM accuracy")) == 27

    run("demo", lake=copied, overrides=SMALL | {"train.epochs": 2}, until="collect")
    assert len(sql(copied, "FROM pairs")) == 9
    stale = bte(copied, "sql", "demo", "FROM accuracy")
    assert (stale.code, "encode stage has not finished" in stale.err) == (2, True)


def test_training_never_opens_the_test_split_and_gives_the_same_model_again(copied, finished):
    (weights,) = written(copied, "demo/results/train/*/encoder.safetensors")
    model, study = weights.read_bytes(), copied.study("demo")
    weights.write_bytes(b"damaged")
    assert bte(copied, "check", "demo").code == 1
    for shard in written(copied, "demo/episodes/test/*"):
        shard.write_bytes(b"Opening this would stop the stage.")

    assert bring_up_to_date(train, study, Inputs.of(study), InProcessExecutor(), lambda: None)

    assert weights.read_bytes() == model


def test_more_training_workers_than_cpus_is_refused_before_any_work(ray_executor, lake):
    with pytest.raises(InputError, match=r"train\.workers is 64"):
        run("demo", lake=lake, overrides={"train.workers": 64})

    assert lake.studies() == []


def test_polars_and_duckdb_give_the_same_steps(copied):
    where = "seq_agent_lexi/seq_agent_lexi/test/3"

    from_sql = sql(copied, f"FROM steps WHERE episode_id = '{where}' ORDER BY t")

    assert from_sql == copied.table("demo", "steps").filter(episode_id=where).collect().to_dicts()
    assert min(from_sql[-1]["obs"]) == -1
    assert [step["t"] for step in from_sql] == list(range(len(from_sql)))


def test_sql_formats_carry_lists_bytes_and_names(copied):
    statement = "SELECT teammate, obs, actions, 1.5 AS x FROM episodes ORDER BY ALL LIMIT 1"

    (record,) = sql(copied, statement)
    (line,) = csv.DictReader(io.StringIO(bte(copied, "sql", "demo", statement, "--format=csv").out))

    assert (record["teammate"], record["x"], len(bytes.fromhex(record["obs"][0]))) == (
        ODD_NAME,
        1.5,
        15,
    )
    assert (line["teammate"], json.loads(line["actions"])) == (ODD_NAME, record["actions"])
    assert ODD_NAME in bte(copied, "sql", "demo", statement).out
    assert sql(copied, "FROM pairs WHERE n = 0") == []
    assert bte(copied, "sql", "demo", "SELECT nothing FROM pairs").code == 2


def test_ls_lists_the_lake_and_a_study(copied):
    everything, one = bte(copied, "ls").out, bte(copied, "ls", "demo").out

    assert f"{copied.url}: demo\n" in everything
    assert "br_for_entitled_agent" in everything
    assert re.search(r"train +1,080 +1,080 +9", one)
    assert all(view in one for view in ("episodes", "latents", "ceiling"))


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


WITHOUT_BTE = (
    "import sys; sys.modules.update(dict.fromkeys(['bte', 'bte_schemas', 'bte_storage']))\n"
)


def run_beside(lake, script):
    command = [sys.executable, "-c", script]
    done = subprocess.run(
        command, cwd=Path(lake.url).parent, env=user_environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_four_libraries_open_every_table_without_bte(finished):
    script = """
import duckdb, glob, pandas, polars, pyarrow.parquet
for folder in ["lake/demo/episodes", *sorted(glob.glob("lake/demo/results/*/*/*/"))]:
    files = folder.rstrip("/") + "/**/*.parquet"
    sizes = {
        len(polars.read_parquet(files)), len(polars.read_parquet(folder)),
        len(duckdb.read_parquet(files).fetchall()),
        len(pyarrow.parquet.read_table(folder)), len(pandas.read_parquet(folder)),
    }
    print(folder.rstrip("/").rpartition("/")[2], *sizes)
"""
    sizes = dict(
        line.split() for line in run_beside(finished.lake, WITHOUT_BTE + script).splitlines()
    )

    expected = {
        "episodes": 1530,
        "latents": 1530,
        "pairs": 9,
        "accuracy": 27,
        "tsne": 450,
        "curves": 3,
    }
    assert expected.items() <= {table: int(size) for table, size in sizes.items()}.items()


@pytest.mark.parametrize(
    "recipe", code_blocks("docs/lake.md", "python"), ids=lambda code: code[-40:]
)
def test_python_recipes_in_the_docs_run(finished, recipe):
    assert run_beside(finished.lake, recipe if "bte_" in recipe else WITHOUT_BTE + recipe).strip()


@pytest.mark.parametrize("recipe", code_blocks("docs/lake.md", "sql"), ids=lambda code: code[:40])
def test_sql_recipes_in_the_docs_run(finished, recipe):
    assert sql(finished.lake, recipe)


def test_the_docs_describe_every_key_table_and_column():
    pages = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    tables = (ROOT / "docs" / "lake.md").read_text()
    written_by_stages = {v: t for stage in Plan(()).declared for v, t in stage.writes.items()}
    schemas = [EPISODES, TRIALS, *(table.schema for table in written_by_stages.values())]
    columns = {
        *STORED,
        *written_by_stages,
        *TRIAL_METRICS,
        *(name for schema in schemas for name in schema.names),
    }
    stems = {re.sub("(?<!steps)_(low|high|horizon)$", "", name) for name in columns}

    assert [key for key in KEYS if f"`{key}`" not in pages] == []
    assert [stem for stem in stems if f"`{stem}`" not in tables] == []
