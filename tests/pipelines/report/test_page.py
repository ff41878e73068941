"""report.html in a real browser. Set BTE_SCREENSHOTS to a folder to keep pictures of it."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from scipy.spatial.distance import cdist

from bte_pipelines import import_rplh, run
from stand_in import MARKUP
from support import ODD_NAME, ROOT

PIXEL = """([id, x, y]) => {
    const view = views[id], box = view.canvas_view.el.getBoundingClientRect();
    return [box.x + view.frame.x_scale.compute(x), box.y + view.frame.y_scale.compute(y)];
}"""


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    expect.set_options(timeout=10_000)
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def open_report(browser, request):
    page, trouble = browser.new_page(viewport={"width": 1300, "height": 2600}, offline=True), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda line: line.type == "error" and trouble.append(line.text))
    page.on("request", lambda asked: asked.url.startswith("http") and trouble.append(asked.url))

    def opened(path):
        page.goto(Path(path).as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    yield opened
    if folder := os.environ.get("BTE_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{request.node.name[:40]}.png"))
    assert (trouble, page.locator("b, img[src=x]").count()) == ([], 0)
    page.close()


def tap(page, pixel, selector, text):
    page.mouse.click(*pixel)
    expect(page.locator(selector)).to_contain_text(text)


def test_among_close_points_a_click_plays_the_nearest(finished, open_report):
    page = open_report(finished.report)
    points = page.evaluate("data.points.map((point) => [point[0], point[3], point[4]])")
    pixels = np.array([page.evaluate(PIXEL, ["map", x, y]) for _, x, y in points])
    gaps = cdist(pixels, pixels) + 99 * np.eye(len(pixels))
    crowded = np.flatnonzero(gaps.min(1) < 4)[-12:]

    assert len(crowded) > 3
    for turn, pixel in enumerate(pixels[crowded].round()):
        distances = cdist([pixel], pixels)[0]
        nearest = [re.escape(points[at][0]) for at in np.flatnonzero(distances == distances.min())]
        tap(page, pixel, ["#left", "#right"][turn % 2], re.compile(f"({'|'.join(nearest)})$"))


def test_the_map_shows_details_replays_side_by_side_filters_and_zooms(finished, open_report):
    page = open_report(finished.report)
    odd, other = (
        page.evaluate(
            PIXEL,
            [
                "map",
                *finished.table("tsne")
                .filter(split="test", teammate=name)
                .select("x", "y")
                .collect()
                .row(0),
            ],
        )
        for name in (ODD_NAME, "seq_agent_lexi")
    )

    page.mouse.move(*odd)
    expect(page.get_by_text(f"{ODD_NAME} with the BR to {ODD_NAME}").first).to_be_visible()
    tap(page, odd, "#left", ODD_NAME)
    tap(page, other, "#right", "seq_agent_")
    expect(page.locator("#at")).not_to_contain_text("step 0 ")
    for screen in ("left", "right"):
        assert page.evaluate(f"player.films.get('{screen}').frames") > 5

    page.select_option("#filter", label=ODD_NAME)
    assert page.evaluate("views.map.model.renderers.map((r) => r.visible)") == [
        True,
        False,
        False,
        True,
    ]
    span = "views.map.model.x_range.end - views.map.model.x_range.start"
    whole, box = page.evaluate(span), page.locator("#map").bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 200)
    page.mouse.down()
    page.mouse.move(box["x"] + 200, box["y"] + 300, steps=5)
    page.mouse.up()
    page.wait_for_timeout(500)
    assert page.evaluate(span) < whole / 2


def test_a_cell_of_either_matrix_shows_its_pair(finished, open_report):
    page = open_report(finished.report)
    cell = ["seq_agent_rlexi", "seq_agent_lexi"]
    played, confused = (page.evaluate(PIXEL, [plot, *cell]) for plot in ("cross-play", "confusion"))

    tap(page, played, "#picked", "seq_agent_lexi with the BR to seq_agent_rlexi: return")
    expect(page.locator("#left")).to_contain_text("seq_agent_lexi/seq_agent_rlexi/test/0")
    tap(page, confused, "#picked", "seq_agent_lexi named as seq_agent_rlexi")
    expect(page.locator("#right")).to_contain_text("seq_agent_rlexi/seq_agent_lexi/test/0")


def test_a_clusters_button_plays_its_typical_episodes(walkers, open_report):
    page = open_report(walkers.report)
    first, second, _ = walkers.table("cluster_summary").filter(cluster=1).collect()["typical"][0]

    page.get_by_role("button", name="cluster 1").click()

    expect(page.locator("#left")).to_contain_text(first)
    expect(page.locator("#right")).to_contain_text(second)


def test_a_game_that_renders_plays_its_own_pictures(lake, open_report):
    pipeline = {
        "game": "toy_games:cart",
        "code": str(ROOT / "tests"),
        "teammates": ["random", {"name": "left", "policy": lambda obs, legal: [1, 0]}],
        "episodes": {"train": 8, "val": 2, "test": 2},
        "train": {"epochs": 1},
    }
    page = open_report(run(pipeline, lake=lake).report)

    page.evaluate("play('left/test/0')")

    # The pole is brown, and shades are grey.
    assert page.evaluate("""() => {
        const canvas = byId("left").querySelector("canvas");
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return data.some((red, at) => at % 4 == 0 && red > data[at + 2] + 60);
    }""")


def test_a_trial_plays_beside_its_energy_and_suspicions_that_stay_text(lake, tmp_path, open_report):
    state = {"0.5_0.5": ["box_red", "target_red"], "0.5_1.5": []}
    for name, content in {
        "pg_state/pg_state0.json": state,
        "pg_state/pg_state1.json": state,
        "response/response0.json": {MARKUP: MARKUP},
        "response/response1.json": {"Agent[0.5, 0.5]": "move(box_red, target_red)"},
        "spy_model/spy_model1_Agent[0.5, 0.5].json": {"Agent[0.5, 1.5]": MARKUP},
    }.items():
        (file := tmp_path / "run" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(content))
    import_rplh(tmp_path / "run", name="s", lake=lake, factors={"condition": "<b>$$x$$"})

    page = open_report(run("s", lake=lake, overrides={"similarity.model": None}).report)

    expect(page.locator("#suspicions")).to_have_text("None.")
    page.click("#play")
    expect(page.locator("#at")).to_have_text("step 2 of 2")
    expect(page.locator("#suspicions")).to_have_text(f"Agent[0.5, 1.5], honest: {MARKUP}")
    assert page.evaluate("[cursor.location, [...curves.data.norm1]]") == [2, [1, 1, 0]]
    assert page.title() == "s: bte report"
