import io

import nbformat
import numpy as np
import pytest
from markdown_it import MarkdownIt
from nbclient import NotebookClient

import bte_pipelines
from bte_pipelines import InputError, open_study
from bte_pipelines.report.table_formats import as_csv, as_latex
from support import ODD_NAME, ROOT, bte


def test_the_example_notebook_runs_and_its_results_show_themselves(copied, monkeypatch, tmp_path):
    monkeypatch.setenv("BTE_LAKE", copied.url)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "docs" / "example.ipynb", 4)

    NotebookClient(notebook).execute(cwd=tmp_path)

    study, table, figure, replay, *answers = (
        output.data
        for cell in notebook.cells
        for output in cell.get("outputs", ())
        if output.output_type == "execute_result"
    )
    assert "tsne_test" in study["text/html"]
    assert "<b>" not in study["text/html"] + table["text/html"]
    assert "image/png" in figure
    assert "image/gif" in replay["text/html"]
    assert ["top-most" in answer["text/html"] for answer in answers] == [True, False]


def test_an_open_study_gives_its_latents_and_every_figure(finished):
    study = open_study("demo", lake=finished.lake)

    rows = study.table("latents").filter(split="test").collect()
    np.testing.assert_array_equal(study.latents("test"), rows["latent"].to_list())
    assert {"tsne_test", "distances", "cross_play", "confusion_test"} < set(study.figures)
    for name in study.figures:
        figure = study.figure(name, size=(7, 5), title="Ours, at $5 and $6")
        assert figure.get_size_inches().tolist() == [7, 5]
        assert "Ours, at $5 and $6" in [
            figure.get_suptitle(),
            *(a.get_title() for a in figure.axes),
        ]
    figure.savefig(file := io.BytesIO(), format="pdf")
    assert b"/Type3" not in file.getvalue()


CALLS = {
    "run": {"pipeline": "demo", "name": "s", "overrides": None, "until": "stats"},
    "open_study": {"study": "demo"},
    "compare": {"study": "demo", "by": "own_br", "metrics": (), "where": None},
    "select": {"study": "demo", "k": 1},
    "place": {"study": "demo", "episodes": None, "name": None},
    "replay": {"study": "demo", "episode_id": "x"},
    "evaluate": {"study": "demo", "egos": None, "episodes": None},
    "explain": {"study": "demo", "teammate": "a", "other": "b"},
    "export": {"study": "demo", "folder": "out", "to": "minari"},
    "import_episodes": {"source": "x", "name": "s", "labels": (), "seed": 0},
    "import_steps": {"source": "x", "name": "s", "step": None},
    "import_minari": {"source": "x", "name": "s"},
    "import_rplh": {"source": "x", "name": "s"},
}


@pytest.mark.parametrize("function", CALLS)
def test_an_argument_of_the_wrong_kind_is_an_input_error(copied, function):
    usual = CALLS[function] | {"lake": copied}
    for name in usual:
        for wrong in (print, {"a": {"b": print}}, [print]):
            with pytest.raises(InputError):
                getattr(bte_pipelines, function)(**usual | {name: wrong})


def test_a_query_prints_as_latex_and_markdown_in_which_names_stay_text(finished):
    query = "SELECT teammate || '|' AS who, -1.5 AS mean_return FROM pairs WHERE own_br ORDER BY 1"

    latex, markdown = (
        bte(finished.lake, "sql", "demo", query, "--format", f).out for f in ("latex", "markdown")
    )

    assert r"who & mean\_return \\" in latex
    assert r"/\$x\$ [red]" in latex
    assert r"seq\_agent\_lexi\textbar{} & $-$1.5 \\" in latex
    tokens = MarkdownIt().enable("table").parse(markdown)
    cells = [[part.content for part in token.children] for token in tokens if token.children]
    assert cells[2:4] == [[f"{ODD_NAME}|"], ["-1.5"]]


def test_a_saved_table_has_numbers_and_no_formula():
    header, rows = (
        ["who", "score", "n"],
        [["=1+1", "-0.5 [-0.7, 0.1]", "1,200"], ["[a]", "undefined", "3"]],
    )

    assert as_csv(header, rows).splitlines()[:2] == [
        "who,score,score low,score high,n",
        "'=1+1,-0.5,-0.7,0.1,1200",
    ]
    assert "{}[a] &" in as_latex(header, rows)
