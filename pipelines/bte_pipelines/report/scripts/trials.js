// A BoxNet trial beside its energy, its plans and what its planners thought.
import { byId, make } from "./dom.js";
import { Player } from "./player.js";
import { field, mount, newPlot, saveButtons } from "./plots.js";
import { choose, onChoice } from "./view.js";

const ENERGIES = {
  norm1: ["#0072b2", "solid"],
  norm2: ["#e69f00", "dashed"],
  remaining_moves: ["#009e73", "dotted"],
};

function energyPlot(source, options) {
  const plot = newPlot({ x_axis_label: "step", y_axis_label: "energy", height: 320, ...options });
  const items = Object.entries(ENERGIES).map(([name, [color, line_dash]]) => {
    const renderers = [plot.line(field("step"), field(name), { source, color, line_dash, line_width: 2 })];
    return new Bokeh.LegendItem({ label: { value: name }, renderers });
  });
  plot.add_layout(
    new Bokeh.Legend({ items, orientation: "horizontal", border_line_color: null, padding: 0, margin: 2 }),
    "above",
  );
  return plot;
}

export async function showTrials(data) {
  const [menu, player] = [byId("trial"), new Player(byId("trial-player"), data.replays)];
  const curves = new Bokeh.ColumnDataSource({
    data: { step: [], norm1: [], norm2: [], remaining_moves: [] },
  });
  const [plot, cursor] = [energyPlot(curves), new Bokeh.Span({ dimension: "height", location: 0 })];
  plot.add_layout(cursor);
  player.onStep = (step) => {
    const { steps, energy } = player.screens[0].film;
    const { planner, ...lists } = steps[step];
    byId("planner").textContent = planner ? `The plan, by ${planner}` : "The plan";
    for (const [id, lines] of Object.entries(lists))
      byId(id).replaceChildren(...(lines.length ? lines : ["None."]).map((line) => make("li", {}, line)));
    if (step === 0) curves.data = { step: [...steps.keys()], ...energy };
    cursor.location = step;
  };
  for (const [id, condition, seed, outcome, steps] of data.trials) {
    const which = seed === null ? id : `${condition}, seed ${seed}`;
    menu.add(new Option(`${which}: ${outcome.replace("_", " ")}, ${steps} steps`, id));
  }
  menu.onchange = () => choose({ trial: menu.value });
  let loading;
  onChoice(({ trial }) => {
    menu.value = data.trials.some(([id]) => id === trial) ? trial : menu.options[0].value;
    if (player.screens[0]?.id !== menu.value) loading = player.show([{ id: menu.value, caption: "" }]);
  });
  const copy = (options) => energyPlot(new Bokeh.ColumnDataSource({ data: curves.data }), options);
  byId("energy-saves").append("Save:", ...saveButtons("energy", copy));
  await Promise.all([loading, mount(plot, byId("energy"))]);
}
