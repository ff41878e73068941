// The map's behaviour: pointing, clicking, keys, the lasso and the replays.
import { ARROWS, button, byId, make, shortNumber } from "./dom.js";
import { described } from "./episodes.js";
import { addFilter, colourMenu } from "./filters.js";
import { Player } from "./player.js";
import { saveButtons } from "./plots.js";
import { Scatter } from "./scatter.js";
import { summarise } from "./summary.js";
import { chosen, onChoice } from "./view.js";

const REACH = 10;
const LEAST_DRAG = 4;

function cheapest(points, cost, most = Number.POSITIVE_INFINITY) {
  const costs = points.map(cost);
  const least = Math.min(...costs);
  return least < most ? points[costs.indexOf(least)] : undefined;
}

export class EpisodeMap {
  #playing = [];
  #pointed;

  constructor(data) {
    Object.assign(this, { data, root: byId("map"), scatter: new Scatter(data) });
    this.player = new Player(
      byId("map-player"),
      data.replays,
      "Click a point. The two latest play side by side.",
    );
    this.tip = make("div", { className: "tip", hidden: true, role: "status" });
  }

  async start() {
    const { data, scatter } = this;
    const [first] = data.map.columns;
    addFilter(data);
    onChoice(({ hidden, colour }) => {
      const shown = [...data.map.ids.keys()].filter((at) => !hidden.includes(first.values[at]));
      scatter.draw(shown, data.map.columns[colour] ?? first);
      this.#point(undefined);
      this.#summarise();
    });
    await scatter.mount(this.root);
    this.root.append(this.tip);
    scatter.source.selected.properties.indices.change.connect(() => this.#summarise());
    scatter.plot.y_range.change.connect(() => this.#summarise());
    this.#addTools();
    this.#listen();
    for (const [cluster, ids] of data.typical) {
      const episodes = ids.slice(0, 2).map((id) => described(data, id));
      byId("typical").append(
        button(`cluster ${cluster}`, () => this.player.play(episodes)),
        " ",
      );
    }
  }

  #addTools() {
    const { scatter } = this;
    const use = (name) => {
      for (const [own, tool] of Object.entries(scatter.tools)) tool.active = own === name;
      for (const each of modes) each.ariaPressed = each.textContent === name;
    };
    const modes = Object.keys(scatter.tools).map((name) =>
      button(name, ({ target }) => use(target.ariaPressed === "true" ? "" : name)),
    );
    // A finger on the map must scroll the page, until a tool is asked for.
    use(matchMedia("(pointer: coarse)").matches ? "" : "Zoom");
    const saves = make(
      "span",
      { className: "saves" },
      "Save this view:",
      ...saveButtons("map", (options) => scatter.forSaving(options)),
    );
    byId("map-tools").append(
      colourMenu(this.data),
      ...modes,
      button("Reset", () => this.#reset()),
      saves,
    );
  }

  // Bokeh's own tap gives the first of the points under the pointer, and not the nearest.
  #listen() {
    let down;
    const under = ({ clientX, clientY }) => {
      const box = this.scatter.view.canvas_view.el.getBoundingClientRect();
      const far = ([x, y]) => Math.hypot(box.x + x - clientX, box.y + y - clientY);
      return cheapest(this.scatter.inView(), (at) => far(this.scatter.pixel(at)), REACH);
    };
    const handlers = {
      pointerdown: (event) => {
        down = event;
      },
      pointermove: (event) => this.#point(event.buttons ? undefined : under(event)),
      pointerleave: () => this.#point(undefined),
      pointerup: (event) => {
        const still =
          down && Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) <= LEAST_DRAG;
        if (still && !event.button) this.#play(under(event));
      },
      keydown: (event) => this.#press(event),
    };
    for (const [name, handler] of Object.entries(handlers)) this.root.addEventListener(name, handler, true);
  }

  #press(event) {
    const { scatter } = this;
    const zoom = (factor) => scatter.zoom(factor, this.#pointed);
    const actions = {
      Enter: () => this.#play(this.#pointed),
      "+": () => zoom(2),
      "=": () => zoom(2),
      "-": () => zoom(0.5),
      0: () => this.#reset(),
    };
    const action = ARROWS[event.key] ? () => this.#move(ARROWS[event.key]) : actions[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  #move([right, down]) {
    const { scatter } = this;
    const [x, y] =
      this.#pointed === undefined
        ? [this.root.clientWidth / 2, this.root.clientHeight / 2]
        : scatter.pixel(this.#pointed);
    const cost = (at) => {
      const [across, along] = [scatter.pixel(at)[0] - x, scatter.pixel(at)[1] - y];
      const [ahead, aside] = [across * right + along * down, across * down + along * right];
      return ahead > 0 || this.#pointed === undefined
        ? Math.abs(ahead) + 2 * Math.abs(aside)
        : Number.POSITIVE_INFINITY;
    };
    this.#point(cheapest(scatter.inView(), cost) ?? this.#pointed);
  }

  #point(at) {
    if (at === this.#pointed) return;
    this.#pointed = at;
    this.tip.hidden = at === undefined;
    this.#ring();
    if (at === undefined) return;
    const { name, levels, values } = this.scatter.column;
    const value = values[at] === null ? "unknown" : (levels?.[values[at]] ?? shortNumber(values[at]));
    const more = name === "teammate" ? "" : `\n${name}: ${value}`;
    this.tip.textContent = described(this.data, this.data.map.ids[at]).caption + more;
    const low = this.scatter.pixel(at)[1] > this.root.clientHeight / 2;
    this.tip.style.inset = low ? "4px auto auto 4px" : "auto auto 4px 4px";
  }

  #play(at) {
    if (at === undefined) return;
    this.#playing = [...this.#playing.filter((other) => other !== at).slice(-1), at];
    this.#ring();
    this.player.play(this.#playing.map((point) => described(this.data, this.data.map.ids[point])));
  }

  #ring() {
    this.scatter.ring(this.#pointed === undefined ? this.#playing : [...this.#playing, this.#pointed]);
  }

  #reset() {
    this.scatter.source.selected.indices = [];
    this.scatter.bounds = this.scatter.whole;
  }

  #summarise() {
    const { scatter } = this;
    const lassoed = Array.from(scatter.source.selected.indices, (row) => scatter.shown[row]);
    const [points, where] = lassoed.length ? [lassoed, "in the lasso"] : [scatter.inView(), "in view"];
    summarise(this.data.map, points, where, chosen().colour, (at) => this.#play(at));
  }
}
