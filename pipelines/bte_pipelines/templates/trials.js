// A BoxNet trial beside its energy and what the planner thought at each step.
"use strict";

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
  const cursor = { type: "line", x0: step, x1: step, y0: 0, y1: 1, yref: "paper", line: { width: 1 } };
  Plotly.relayout("energy", { shapes: [cursor] });
}

async function showTrial(id) {
  const film = await unpack(id);
  if (!film) return;
  const traces = Object.entries(film.energy).map(([name, y]) => ({ name, y, mode: "lines" }));
  const layout = {
    margin: { l: 45, r: 0, t: 30, b: 40 },
    xaxis: { title: { text: "step" } },
    yaxis: { title: { text: "energy" }, rangemode: "tozero" },
  };
  await Plotly.newPlot("energy", traces, layout, plotOptions);
  player.run(false);
  player.onStep = (step) => showStep(film, step);
  player.show("board", film, "");
}

for (const [id, condition, seed, outcome, steps] of data.trials) {
  const which = seed === null ? id : `${condition}, seed ${seed}`;
  byId("trial").add(new Option(`${which}: ${outcome.replace("_", " ")}, ${steps} steps`, id));
}
byId("trial").addEventListener("change", (event) => showTrial(event.target.value));
showTrial(byId("trial").value).then(() => (document.body.dataset.ready = "true"));
