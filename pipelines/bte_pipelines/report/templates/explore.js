// The map and the two matrices, each of which sends what is clicked to the player.
"use strict";

const pairName = (teammate, partner) =>
  (partner ? `${teammate} with ${data.bestResponses ? "the BR to " : ""}${partner}` : teammate);
const shown = { left: null, right: null };
const rings = new Bokeh.ColumnDataSource({ data: { x: [], y: [] } });
let nextScreen = "left";

function describe(id) {
  const [teammate, partner, length, total] = data.episodes[id];
  const outcome = total === null ? "" : `, return ${+total.toPrecision(3)}`;
  return [pairName(teammate, partner), `${length} steps${outcome}`, id];
}

async function play(id, screen = nextScreen) {
  nextScreen = screen === "left" ? "right" : "left";
  shown[screen] = id;
  const film = await unpack(id);
  const lines = id ? describe(id) : [];
  player.show(screen, film, [...lines, ...(film ? [] : ["This page has no replay of it."])].join("\n"));
  player.run(true);
  const playing = data.points.filter(([point]) => Object.values(shown).includes(point));
  rings.data = { x: playing.map((point) => point[3]), y: playing.map((point) => point[4]) };
}

// Each row is an object with the same keys.
function sourceOf(rows) {
  const columns = Object.keys(rows[0]).map((name) => [name, rows.map((row) => row[name])]);
  return new Bokeh.ColumnDataSource({ data: Object.fromEntries(columns) });
}

// `clicked` is given the nearest of `rows()`, if that is within `reach` pixels. Bokeh's own tap gives
// the first of the points under the pointer, and takes a slow or a second click for another gesture.
function onClick(id, rows, reach, clicked) {
  let down;
  byId(id).addEventListener("pointerdown", (event) => (down = event), true);
  const release = ({ clientX, clientY, button }) => {
    const { frame, canvas_view } = views[id];
    const box = canvas_view.el.getBoundingClientRect();
    const [x, y] = [clientX - box.x, clientY - box.y];
    const dragged = !down || Math.hypot(clientX - down.clientX, clientY - down.clientY) > 4;
    if (button || dragged || !frame.bbox.contains(x, y)) return;
    const far = (row) => Math.hypot(frame.x_scale.compute(row.x) - x, frame.y_scale.compute(row.y) - y);
    const near = rows().filter((row) => far(row) <= reach);
    if (near.length) clicked(near.reduce((best, row) => (far(row) < far(best) ? row : best)));
  };
  byId(id).addEventListener("pointerup", release, true);
}

const addHover = (plot, renderers, tooltips) => plot.add_tools(new Bokeh.HoverTool({ renderers, tooltips, limit: 2 }));

function drawMap() {
  if (!data.points.length) return byId("map").remove();
  const markers = ["circle", "square", "triangle", "diamond", "inverted_triangle", "plus", "hex", "star"];
  const plot = figure({ tools: "box_zoom,pan,wheel_zoom,reset", toolbar_location: "above", match_aspect: true });
  plot.toolbar.active_drag = plot.toolbar.tools.find((tool) => tool instanceof Bokeh.BoxZoomTool);
  const groups = new Map(data.groups.map((name) => [name, []]));
  const places = new Map(data.groups.map((name, place) => [name, place]));
  for (const [id, teammate, partner, x, y, name] of data.points) {
    const [[pair, outcome], place] = [describe(id), places.get(name)];
    const look = { color: data.colours[place], marker: markers[place % markers.length] };
    groups.get(name).push({ id, x, y, pair, outcome, named: teammate ? pairName(teammate, partner) : name, name, ...look });
  }
  const names = data.groups.filter((name) => groups.get(name).length);
  names.forEach((name, place) => byId("filter").add(new Option(name, place)));
  // A legend needs a renderer for each group, and hundreds of those would take seconds to draw.
  const inLegend = names.length <= 30;
  const all = names.flatMap((name) => groups.get(name));
  const drawn = inLegend ? names.map((name) => groups.get(name)) : [all];
  const look = { color: field("color"), marker: field("marker"), size: 7, line_width: 0 };
  const dots = drawn.map((rows) => plot.scatter(field("x"), field("y"), { source: sourceOf(rows), ...look }));
  plot.scatter(field("x"), field("y"), { source: rings, size: 16, fill_color: null, line_color: "black", line_width: 2 });
  onClick("map", () => drawn.filter((_, place) => dots[place].visible).flat(), 8, ({ id }) => {
    byId("picked").textContent = "Click another point to play it beside this one.";
    play(id);
  });
  addHover(plot, dots, [["episode", "@id"], ["played", "@pair"], ["outcome", "@outcome"], ["named", "@named"]]);
  const compact = { label_text_font_size: "10px", glyph_height: 14, label_height: 14, spacing: 0, padding: 2 };
  if (inLegend) {
    const items = names.map((name, at) => new Bokeh.LegendItem({ label: { value: plain(name) }, renderers: [dots[at]] }));
    plot.add_layout(new Bokeh.Legend({ items, click_policy: "hide", ...compact }), "right");
  }
  plot.axis.visible = plot.grid.visible = false;
  byId("filter").addEventListener("change", ({ target: { value } }) => {
    if (inLegend) return dots.forEach((renderer, place) => (renderer.visible = value === "" || +value === place));
    drawn[0] = value === "" ? all : groups.get(names[value]);
    dots[0].data_source.data = sourceOf(drawn[0]).data;
  });
  return mount("map", plot);
}

// `cell(row, column)` gives the value, the sentence about it and the episodes to play.
function drawMatrix(id, rows, columns, [y_axis_label, x_axis_label], cell) {
  if (!byId(id)) return;
  const cells = rows.flatMap((row) => columns.map((name) => ({ y: plain(row), x: plain(name), ...cell(row, name) })));
  const source = sourceOf(cells);
  onClick(id, () => cells, Infinity, ({ text, episodes }) => {
    byId("picked").textContent = text;
    if (episodes.length === 1) play(episodes[0]);
    else episodes.forEach((episode, at) => play(episode, ["left", "right"][at]));
  });
  const plot = figure({ x_range: columns.map(plain), y_range: rows.map(plain).reverse(), x_axis_label, y_axis_label });
  const palette = Array.from({ length: 64 }, (_, at) => `hsl(210, 70%, ${97 - 1.15 * at}%)`);
  const transform = new Bokeh.LinearColorMapper({ palette, nan_color: "white" });
  const squares = plot.rect(field("x"), field("y"), 1, 1, { source, color: { field: "value", transform } });
  addHover(plot, [squares], [["", "@text"]]);
  plot.add_layout(new Bokeh.ColorBar({ color_mapper: transform, width: 10 }), "right");
  plot.axis.major_label_text_font_size = "10px";
  plot.xaxis.major_label_orientation = Math.PI / 4;
  plot.grid.visible = false;
  return mount(id, plot);
}

const key = (...names) => JSON.stringify(names);
const pairs = new Map(data.pairs.map((pair) => [key(pair[0], pair[1]), pair]));
const counts = new Map(data.confusions.map(([truth, named, n]) => [key(truth, named), n]));
const totals = new Map();
for (const [truth, , n] of data.confusions) totals.set(truth, (totals.get(truth) ?? 0) + n);

// Both play with the true teammate's partner where they can, so that only the teammate differs.
function example(teammate, partner) {
  return (pairs.get(key(teammate, partner)) ?? data.pairs.find((pair) => pair[0] === teammate))[4];
}

function confusion(truth, named) {
  const [n, total] = [counts.get(key(truth, named)) ?? 0, totals.get(truth) ?? 0];
  const text = `${truth} named as ${named}: ${n} of ${total} test episodes`;
  return { value: n / total, text, episodes: [example(truth, truth), example(named, truth)] };
}

function crossPlay(teammate, partner) {
  const [, , value = NaN, summary = "not played", episode = null] = pairs.get(key(teammate, partner)) ?? [];
  return { value, text: `${pairName(teammate, partner)}: ${summary}`, episodes: [episode] };
}

for (const [cluster, ids] of data.typical) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: `cluster ${cluster}` });
  button.addEventListener("click", () => ids.slice(0, 2).forEach((id, at) => play(id, ["left", "right"][at])));
  byId("typical").append(button, " ");
}

// Of many teammates, the matrix shows those of the commonest mistakes.
const mistakes = data.confusions.filter(([truth, named]) => truth !== named).sort((a, b) => b[2] - a[2]);
const mistaken = new Set([...mistakes.flatMap(([truth, named]) => [truth, named]), ...data.teammates]);
const confused = data.teammates.length > 128 ? [...mistaken].slice(0, 40) : data.teammates;

Promise.all([
  drawMap(),
  drawMatrix("confusion", confused, confused, ["true teammate", "named"], confusion),
  drawMatrix("cross-play", data.teammates, data.partners, ["teammate", data.bestResponses ? "best response to" : "partner"], crossPlay),
]).then(() => (document.body.dataset.ready = "true"));
