// The map and the two matrices, each of which sends what is clicked to the player.
"use strict";

const pairName = (teammate, partner) => (partner ? `${teammate} with the BR to ${partner}` : teammate);
const shown = { left: null, right: null };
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
  Plotly.restyle("map", { x: [playing.map((p) => p[3])], y: [playing.map((p) => p[4])] }, data.teammates.length);
}

async function drawMap() {
  const symbols = ["circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "x", "star"];
  const traces = data.teammates.map((name, place) => {
    const points = data.points.filter(([id]) => data.episodes[id][0] === name);
    const details = ([id, teammate, partner]) => [...describe(id), `Named: ${pairName(teammate, partner)}`];
    byId("filter").add(new Option(name, place));
    return {
      name: plain(name),
      x: points.map((point) => point[3]),
      y: points.map((point) => point[4]),
      customdata: points.map(([id]) => id),
      hovertext: points.map((point) => details(point).map(plain).join("<br>")),
      hoverinfo: "text",
      mode: "markers",
      marker: { color: data.colours[place], symbol: symbols[place % symbols.length], size: 6 },
    };
  });
  const ring = { x: [], y: [], mode: "markers", showlegend: false, hoverinfo: "skip" };
  ring.marker = { symbol: "circle-open", size: 16, color: "black", line: { width: 2 } };
  const layout = {
    margin: { l: 0, r: 0, t: 30, b: 0 },
    xaxis: { visible: false },
    yaxis: { visible: false, scaleanchor: "x" },
    legend: { font: { size: 10 }, itemsizing: "constant" },
    hovermode: "closest",
  };
  const map = await Plotly.newPlot("map", [...traces, ring], layout, plotOptions);
  map.on("plotly_click", ({ points: [point] }) => {
    byId("picked").textContent = "Click another point to play it beside this one.";
    play(point.customdata);
  });
  byId("filter").addEventListener("change", ({ target: { value } }) => {
    const visible = traces.map((_, place) => value === "" || +value === place || "legendonly");
    Plotly.restyle(map, { visible }, [...traces.keys()]);
  });
}

// `cell(row, column)` gives the value, the sentence about it and the episodes to play.
async function drawMatrix(id, rows, columns, titles, cell) {
  if (!byId(id)) return;
  const cells = rows.map((row) => columns.map((column) => cell(row, column)));
  const axis = (names, text) => ({
    title: { text }, tickvals: [...names.keys()], ticktext: names.map(plain),
    tickfont: { size: 10 }, automargin: true, ticks: "", showgrid: false, zeroline: false,
  });
  const trace = {
    type: "heatmap",
    z: cells.map((row) => row.map(({ value }) => value)),
    hovertext: cells.map((row) => row.map(({ text }) => plain(text).replace(": ", ":<br>"))),
    hoverinfo: "text",
    colorscale: [[0, "#f7fbff"], [0.3, "#9ecae1"], [1, "#08306b"]],
    colorbar: { thickness: 12 },
  };
  const layout = {
    margin: { t: 30 },
    xaxis: { ...axis(columns, titles[1]), tickangle: -45 },
    yaxis: { ...axis(rows, titles[0]), autorange: "reversed" },
  };
  const plot = await Plotly.newPlot(id, [trace], layout, plotOptions);
  plot.on("plotly_click", ({ points: [{ x, y }] }) => {
    const { text, episodes } = cells[y][x];
    byId("picked").textContent = text;
    if (episodes.length === 1) play(episodes[0]);
    else episodes.forEach((episode, at) => play(episode, ["left", "right"][at]));
  });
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
  const [, , value = null, summary = "not played", episode = null] = pairs.get(key(teammate, partner)) ?? [];
  return { value, text: `${pairName(teammate, partner)}: ${summary}`, episodes: [episode] };
}

Promise.all([
  drawMap(),
  drawMatrix("confusion", data.teammates, data.teammates, ["true teammate", "named"], confusion),
  drawMatrix("cross-play", data.teammates, data.partners, ["teammate", "best response to"], crossPlay),
]).then(() => (document.body.dataset.ready = "true"));
