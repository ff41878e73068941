// What the Bokeh plots share.
import { button, download, make } from "./dom.js";

export const field = (name) => ({ field: name });

// Bokeh typesets a label that holds TeX's delimiters, so a zero-width space breaks them up.
export const plainLabel = (text) => text.replace(/[$\\]/g, "$&\u200b");

export function newPlot(options) {
  const plot = Bokeh.Plotting.figure({
    sizing_mode: "stretch_both",
    toolbar_location: null,
    tools: [],
    ...options,
  });
  plot.context_menu = null;
  return plot;
}

export async function mount(plot, root) {
  const view = await Bokeh.Plotting.show(plot, root);
  await view.ready;
  return view;
}

// `draw` makes the plot afresh with the options that it is given.
export function saveButtons(name, draw) {
  const save = async (suffix) => {
    const offstage = document.body.appendChild(make("div", { className: "offstage" }));
    const view = await mount(
      draw({ sizing_mode: "fixed", output_backend: suffix === "svg" ? "svg" : "canvas" }),
      offstage,
    );
    download(await view.export().to_blob(), `${name}.${suffix}`);
    view.remove();
    offstage.remove();
  };
  return ["svg", "png"].map((suffix) => button(suffix.toUpperCase(), () => save(suffix)));
}
