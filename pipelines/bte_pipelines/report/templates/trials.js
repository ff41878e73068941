// A BoxNet trial beside its energy and what the planner thought at each step.
"use strict";

const energies = { norm1: "#1f6fd0", norm2: "#e07b00", remaining_moves: "#2e9447" };
const curves = new Bokeh.ColumnDataSource({ data: { step: [], norm1: [], norm2: [], remaining_moves: [] } });
const cursor = new Bokeh.Span({ dimension: "height", location: 0 });

function drawEnergy() {
  const plot = figure({ x_axis_label: "step", y_axis_label: "energy" });
  const items = Object.entries(energies).map(([name, color]) => {
    const renderers = [plot.line(field("step"), field(name), { source: curves, color, line_width: 2 })];
    return new Bokeh.LegendItem({ label: { value: name }, renderers });
  });
  plot.add_layout(new Bokeh.Legend({ items, orientation: "horizontal", border_line_color: null }), "above");
  plot.add_layout(cursor);
  return mount("energy", plot);
}

function list(id, lines) {
  const item = (line) => Object.assign(document.createElement("li"), { textContent: line });
  byId(id).replaceChildren(...(lines.length ? lines : ["None."]).map(item));
}

function showStep(film, step) {
  const suspects = film.texts.filter(([t, kind]) => kind === "spy_model" && t <= step);
  const latest = new Map(suspects.map(([, , agent, text]) => [agent, text]));
  const role = (agent) => (film.spies.includes(agent) ? "a spy" : "honest");
  list("suspicions", [...latest].map(([agent, text]) => `${agent}, ${role(agent)}: ${text}`));
  const judged = film.texts.filter(([t, kind]) => kind === "justification" && t === step);
  list("justifications", judged.map(([, , agent, text]) => `${agent}: ${text}`));
  const plan = step < film.plans.length ? `Plan: ${film.plans[step] ?? "none was legal"}` : "The end.";
  byId("board").querySelector("figcaption").textContent = plan;
  cursor.location = step;
}

async function showTrial(id) {
  const film = await unpack(id);
  if (!film) return;
  curves.data = { step: [...Array(film.frames).keys()], ...film.energy };
  player.run(false);
  player.onStep = (step) => showStep(film, step);
  player.show("board", film, "");
}

for (const [id, condition, seed, outcome, steps] of data.trials) {
  const which = seed === null ? id : `${condition}, seed ${seed}`;
  byId("trial").add(new Option(`${which}: ${outcome.replace("_", " ")}, ${steps} steps`, id));
}
byId("trial").addEventListener("change", (event) => showTrial(event.target.value));
showTrial(byId("trial").value).then(drawEnergy).then(() => (document.body.dataset.ready = "true"));
