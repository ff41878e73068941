"""report.html in a real browser. Set BTE_SCREENSHOTS to a folder to keep pictures of it."""

import json
import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright
from scipy.spatial.distance import cdist

from bte_pipelines import evaluate, explain, import_rplh, run
from stand_in import MARKUP
from support import LBF, ODD_NAME, ROOT

PIXELS = """() => {
    const { scatter } = report.map, box = scatter.view.canvas_view.el.getBoundingClientRect();
    const moved = ([x, y]) => [box.x + x, box.y + y];
    const placed = (at) => [report.data.map.ids[at], moved(scatter.pixel(at))];
    return Object.fromEntries(scatter.inView().map(placed));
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
    page, trouble = browser.new_page(viewport={"width": 1300, "height": 900}, offline=True), []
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


def pixels(page):
    """Of each point that is in view, by its episode."""
    page.locator("#map").scroll_into_view_if_needed()
    return page.evaluate(PIXELS)


def drag(page, *corners):
    page.mouse.move(*corners[0])
    page.mouse.down()
    for corner in corners[1:]:
        page.mouse.move(*corner, steps=4)
    page.mouse.up()


def captions(page, player):
    return page.locator(f"#{player}-player figcaption")


def saved(page, link):
    with page.expect_download() as download:
        link.click()
    return Path(download.value.path()).read_bytes()


def test_zoomed_into_a_crowd_a_click_plays_the_nearest_point_and_no_other(finished, open_report):
    page = open_report(finished.report)
    whole = np.array(list(pixels(page).values()))
    middle = whole[(cdist(whole, whole) < 15).sum(1).argmax()]

    drag(page, middle - 20, middle + 20)

    expect(page.locator("#summary")).not_to_contain_text("90 of 90")
    expect(captions(page, "map")).to_have_count(0)
    ids, places = zip(*pixels(page).items(), strict=True)
    stored = dict(
        finished.table("tsne").filter(split="test").select("episode_id", "x").collect().rows()
    )
    shown = page.evaluate("report.data.map")
    np.testing.assert_allclose(shown["x"], [stored[name] for name in shown["ids"]], atol=1e-6)
    assert len(ids) > 3
    for turn, pixel in enumerate(np.round(places[:6])):
        page.mouse.click(*pixel)
        nearest = ids[cdist([pixel], places).argmin()]
        expect(captions(page, "map").last).to_have_text(re.compile(f"{re.escape(nearest)}$"))
        assert turn or captions(page, "map").count() == 1


def test_the_menus_match_the_map_after_going_back(finished, open_report):
    page = open_report(finished.report)

    page.get_by_role("checkbox", name="seq_agent_rlexi").uncheck()
    page.select_option("#colour", label="length")
    page.get_by_role("link", name="Returns").click()
    page.get_by_role("checkbox", name=ODD_NAME).uncheck()
    assert {name.split("/")[0] for name in pixels(page)} == {"seq_agent_lexi"}

    for shown, colour in [(2, "length"), (2, "length"), (2, "teammate"), (3, "teammate")]:
        page.go_back()
        expect(page.locator("#filter :checked")).to_have_count(shown)
        expect(page.locator("#colour :checked")).to_have_text(colour)
        assert page.evaluate("report.map.scatter.column.name") == colour
        assert len(pixels(page)) == 30 * shown


def test_a_lasso_summarises_its_episodes(finished, open_report):
    page = open_report(finished.report)
    page.get_by_role("button", name="Lasso").click()
    points, box = pixels(page), page.locator("#map").bounding_box()
    xs = np.sort([x for x, _ in points.values()])
    edge = xs[20 + np.diff(xs)[20:70].argmax() :][:2].mean()
    left, top, bottom = box["x"] + 3, box["y"] + 3, box["y"] + box["height"] - 3

    drag(page, (left, top), (edge, top), (edge, bottom), (left, bottom))

    inside = [name for name, (x, _) in points.items() if x < edge]
    lengths = (
        finished.table("episodes").filter(pl.col("episode_id").is_in(inside)).collect()["length"]
    )
    expect(page.locator("#summary")).to_contain_text(f"{len(inside)} of 90 episodes in the lasso")
    expect(page.locator("#summary")).to_contain_text(f"length: mean {lengths.mean():.3g},")


def test_a_cell_plays_an_episode_that_is_typical_of_it(finished, open_report):
    page = open_report(finished.report)
    test = (
        finished.table("episodes")
        .join(finished.table("latents"), "episode_id")
        .filter(split="test")
        .collect()
    )
    worst = finished.table("pairs").sort("mean_return").collect().row(0)[:2]
    mistake = test.filter(pl.col("teammate") != pl.col("predicted_teammate"))[0]

    for name, across, cell in [
        ("cross-play", "partner", worst),
        ("confusion", "predicted_teammate", mistake["teammate", "predicted_teammate"].row(0)),
    ]:
        matrix = page.evaluate("(name) => report.data.matrices[name]", name)
        row = page.locator(f"#{name} tbody tr").nth(matrix["rows"].index(cell[0]))
        row.locator("td").nth(matrix["columns"].index(cell[1])).click()
        expect(captions(page, name).first).to_contain_text("Score")
        own = test.filter(pl.col("teammate") == cell[0], pl.col(across) == cell[1])
        own = own.with_columns(off=abs(pl.col("episode_return") - pl.mean("episode_return")))
        played = own.filter(episode_id=captions(page, name).first.inner_text().split()[-1])
        assert played["off"].item() == pytest.approx(own["off"].min(), abs=1e-5)


def test_the_keyboard_plays_steps_and_sorts(finished, open_report):
    page = open_report(finished.report)
    page.emulate_media(reduced_motion="reduce")

    page.focus("#map")
    for key in ("ArrowLeft", "+", "Enter"):
        page.keyboard.press(key)
    expect(captions(page, "map")).to_contain_text("Score: 0")
    page.locator("#map-player").get_by_label("Step forward").press("Enter")

    played = captions(page, "map").inner_text().split()[-1]
    taken = finished.table("steps").filter(episode_id=played, t=1).collect()["actions"].item()
    words = [LBF.vocabulary.actions[action] for action in taken]
    expect(captions(page, "map")).to_contain_text(f"Teammate: {words[0]} Partner: {words[1]}")
    page.locator("#distances [tabindex='0']").press("ArrowRight")
    page.keyboard.press("Enter")
    expect(captions(page, "distances")).to_have_count(2)
    table = page.locator(".table", has_text="Play with its own")
    table.get_by_role("button", name="length").press("Enter")
    lengths = [
        float(text.split()[0]) for text in table.locator("td:nth-child(3)").all_inner_texts()
    ]
    assert lengths == sorted(lengths)
    table.get_by_role("searchbox").fill("RLEXI")
    expect(table.locator("tbody tr:visible th")).to_have_text(["seq_agent_rlexi"])


def test_figures_and_tables_save_from_the_page(finished, open_report):
    page = open_report(finished.report)
    table, tools = page.locator(".table", has_text="Play with its own"), page.locator("#map-tools")
    figure = page.locator("figure", has_text="Loss by epoch")

    rows = pl.read_csv(saved(page, table.get_by_role("link", name="CSV")))

    own = finished.table("pairs").filter("own_br").collect()
    assert rows["teammate"].to_list() == own["teammate"].to_list()
    np.testing.assert_allclose(rows["return high"], own["mean_return_high"], atol=1e-3)
    assert saved(page, table.get_by_role("link", name="LaTeX")).startswith(rb"\begin{tabular}")
    assert saved(page, figure.get_by_role("link", name="PDF")).startswith(b"%PDF")
    assert saved(page, figure.get_by_role("link", name="PNG")).startswith(b"\x89PNG")
    assert saved(page, tools.get_by_role("button", name="PNG")).startswith(b"\x89PNG")
    drawing = ElementTree.fromstring(saved(page, tools.get_by_role("button", name="SVG")))
    assert "seq_agent_lexi" in drawing.itertext()


def test_on_a_phone_every_section_fits_and_the_wheel_scrolls_past_the_map(copied, open_report):
    evaluate("demo", {ODD_NAME: "selfplay_s0_final"}, lake=copied)
    page = open_report(explain("demo", ODD_NAME, "seq_agent_lexi", lake=copied).report)
    page.set_viewport_size({"width": 390, "height": 800})

    page.hover("#map")
    before = page.evaluate("scrollY")
    page.mouse.wheel(0, 300)

    page.wait_for_function(f"() => scrollY >= {before + 299}")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert {"Egos", f"{ODD_NAME} against seq_agent_lexi"} < set(
        page.locator("nav a").all_text_contents()
    )
    expect(page.locator(".duet .screens canvas")).to_have_count(4)


def test_a_clusters_button_plays_its_typical_episodes(walkers, open_report):
    page = open_report(walkers.report)
    first, second, _ = walkers.table("cluster_summary").filter(cluster=1).collect()["typical"][0]

    page.get_by_role("button", name="cluster 1").click()

    expect(captions(page, "map")).to_contain_text([first, second])
    assert "robot" in page.locator("#colour option").all_inner_texts()


def test_a_game_that_renders_plays_its_own_pictures(lake, open_report):
    pipeline = {
        "game": "toy_games:cart",
        "code": str(ROOT / "tests"),
        "teammates": ["random", {"name": "left", "policy": lambda obs, legal: [1, 0]}],
        "episodes": {"train": 8, "val": 2, "test": 2},
        "train": {"epochs": 1},
    }
    page = open_report(run(pipeline, lake=lake).report)

    page.get_by_role("button", name="Play a central one").click()
    expect(captions(page, "map")).to_have_count(1)

    # The pole is brown, and shades are grey.
    assert page.evaluate("""() => {
        const canvas = document.querySelector("#map-player canvas");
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

    expect(page.locator("#suspects")).to_have_text("None.")
    page.get_by_label("Step forward").click()
    expect(page.locator("#planner")).to_have_text("The plan, by A1")
    expect(page.locator("#plan")).to_have_text("A1 puts a red box on its target.")
    expect(page.locator("#suspects")).to_have_text(f"A2, who is honest: {MARKUP}")
    assert page.title() == "s: bte report"
