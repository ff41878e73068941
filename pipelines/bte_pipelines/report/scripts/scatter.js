// The map's Bokeh plot: its points, its tools and its pixels.
import { looks, onRamp, rangeOf, VIRIDIS } from "./colours.js";
import { field, mount, newPlot, plainLabel } from "./plots.js";

const MOST_IN_SAVED_LEGEND = 30;
const FIELDS = ["x", "y", "color", "marker", "size", "angle"];

export class Scatter {
  shown = [];
  source = new Bokeh.ColumnDataSource({ data: Object.fromEntries(FIELDS.map((name) => [name, []])) });
  rings = new Bokeh.ColumnDataSource({ data: { x: [], y: [] } });
  tools = {
    Zoom: new Bokeh.BoxZoomTool({ match_aspect: true }),
    Pan: new Bokeh.PanTool(),
    Lasso: new Bokeh.LassoSelectTool({ continuous: false }),
  };

  constructor({ map, colours }) {
    Object.assign(this, { map, colours, size: map.ids.length > 2000 ? 5 : 7 });
    const ranges = [map.x, map.y].map(rangeOf);
    const half = 0.53 * Math.max(...ranges.map(([low, high]) => high - low)) || 1;
    this.whole = ranges.map(([low, high]) => [(low + high) / 2 - half, (low + high) / 2 + half]);
    this.plot = this.#plot(this.whole);
    const dots = this.#dots(this.plot, this.source);
    this.tools.Lasso.renderers = [dots];
    this.plot.scatter(field("x"), field("y"), {
      source: this.rings,
      size: 16,
      fill_color: null,
      line_color: "black",
      line_width: 2,
    });
    // A plain turn of the wheel must scroll the page.
    const wheel = new Bokeh.WheelZoomTool({ modifiers: { ctrl: true } });
    this.plot.add_tools(...Object.values(this.tools), wheel);
    Object.assign(this.plot.toolbar, { active_scroll: wheel, active_drag: null, active_tap: null });
  }

  async mount(root) {
    this.view = await mount(this.plot, root);
    // Two quick clicks would undo the zoom, and Bokeh has no setting for that.
    this.view.tool_views.get(this.tools.Zoom)._doubletap = () => {};
  }

  draw(shown, column) {
    Object.assign(this, { shown, column });
    this.source.selected.indices = [];
    this.source.data = this.#columns(shown);
  }

  ring(points) {
    this.rings.data = { x: points.map((at) => this.map.x[at]), y: points.map((at) => this.map.y[at]) };
  }

  // From the top left of the plot.
  pixel(at) {
    const { x_scale, y_scale } = this.view.frame;
    return [x_scale.compute(this.map.x[at]), y_scale.compute(this.map.y[at])];
  }

  get bounds() {
    return [this.plot.x_range, this.plot.y_range].map(({ start, end }) => [start, end]);
  }

  set bounds(ends) {
    for (const [at, range] of [this.plot.x_range, this.plot.y_range].entries())
      range.setv({ start: ends[at][0], end: ends[at][1] });
  }

  // About a point, or else about the middle.
  zoom(factor, at) {
    this.bounds = this.bounds.map(([start, end], axis) => {
      const [middle, half] = [
        [this.map.x, this.map.y][axis][at] ?? (start + end) / 2,
        (end - start) / factor / 2,
      ];
      return [middle - half, middle + half];
    });
  }

  inView() {
    const [[left, right], [bottom, top]] = this.bounds;
    const { x, y } = this.map;
    return this.shown.filter((at) => left <= x[at] && x[at] <= right && bottom <= y[at] && y[at] <= top);
  }

  // What is on the screen, with a legend of its own.
  forSaving(options) {
    const plot = this.#plot(this.bounds, {
      ...options,
      frame_width: 800,
      frame_height: 800,
      sizing_mode: null,
    });
    const { name, levels, values } = this.column;
    const present = [...new Set(this.shown.map((at) => values[at]))].sort((a, b) => a - b);
    const listed = levels && present.length <= MOST_IN_SAVED_LEGEND;
    const items = (listed ? present : [null]).map((level) => {
      const data = this.#columns(this.shown.filter((at) => !listed || values[at] === level));
      const renderers = [this.#dots(plot, new Bokeh.ColumnDataSource({ data }))];
      return new Bokeh.LegendItem({ label: { value: plainLabel(levels?.[level] ?? "unknown") }, renderers });
    });
    if (listed)
      plot.add_layout(new Bokeh.Legend({ items, title: plainLabel(name), border_line_color: null }), "right");
    if (!levels) {
      const [low, high] = rangeOf(values);
      const palette = Array.from({ length: 64 }, (_, at) => onRamp(VIRIDIS, at / 63));
      const color_mapper = new Bokeh.LinearColorMapper({ palette, low, high });
      plot.add_layout(new Bokeh.ColorBar({ color_mapper, title: plainLabel(name) }), "right");
    }
    return plot;
  }

  #plot([x_range, y_range], options = {}) {
    const plot = newPlot({
      x_range,
      y_range,
      min_border: 1,
      x_axis_type: null,
      y_axis_type: null,
      ...options,
    });
    return Object.assign(plot, { outline_line_color: "#d5dae1" });
  }

  #dots(plot, source) {
    return plot.scatter(field("x"), field("y"), {
      source,
      color: field("color"),
      marker: field("marker"),
      size: field("size"),
      angle: field("angle"),
      line_width: 0,
    });
  }

  #columns(points) {
    const look = looks(this.column, this.colours);
    const each = points.map((at) => {
      const own = look(this.column.values[at]);
      return { x: this.map.x[at], y: this.map.y[at], size: this.size * own.scale, ...own };
    });
    return Object.fromEntries(FIELDS.map((name) => [name, each.map((point) => point[name])]));
  }
}
