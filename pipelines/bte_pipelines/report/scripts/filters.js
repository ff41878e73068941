// The map's menus, which always show what the map does.
import { looks, rampLegend, rangeOf, swatch, VIRIDIS } from "./colours.js";
import { button, byId, make } from "./dom.js";
import { choose, onChoice } from "./view.js";

const FEWEST_SEARCHED = 16;
const MOST_IN_LEGEND = 130;

const levelsOf = (column) =>
  [...new Set(column.values)].filter((value) => value !== null).sort((a, b) => a - b);

export function addFilter({ map, colours }) {
  const [column] = map.columns;
  const look = looks(column, colours);
  const levels = levelsOf(column);
  const rows = levels.map((level) => {
    const onchange = () => choose({ hidden: rows.filter(({ box }) => !box.checked).map((row) => row.level) });
    const [box, mark] = [
      make("input", { type: "checkbox", autocomplete: "off", onchange }),
      swatch(look(level)),
    ];
    return { level, box, mark, item: make("li", {}, make("label", {}, box, mark, column.levels[level])) };
  });
  const oninput = ({ target }) => {
    for (const { item } of rows)
      item.hidden = !item.textContent.toLowerCase().includes(target.value.toLowerCase());
  };
  const search = make("input", {
    type: "search",
    placeholder: "Find",
    ariaLabel: "Find",
    size: 10,
    oninput,
    hidden: rows.length < FEWEST_SEARCHED,
  });
  const count = make("span");
  const buttons = [
    button("All", () => choose({ hidden: [] })),
    " ",
    button("None", () => choose({ hidden: levels })),
  ];
  byId("filter").append(
    make("legend", {}, count, ...buttons, " ", search),
    make("ul", { className: "key" }, ...rows.map(({ item }) => item)),
  );
  onChoice(({ hidden, colour }) => {
    for (const { level, box, mark } of rows) {
      box.checked = !hidden.includes(level);
      mark.hidden = colour !== 0;
    }
    count.textContent = `Show by ${column.name} (${rows.filter(({ box }) => box.checked).length} of ${rows.length}) `;
  });
}

function legendOf(column, colours) {
  const [look, levels] = [looks(column, colours), levelsOf(column)];
  const unknown = column.values.includes(null) ? [swatch(look(null)), "unknown"] : [];
  if (!column.levels) {
    const ramp = rampLegend(VIRIDIS, rangeOf(column.values), column.name);
    ramp.append(" ", ...unknown);
    return ramp;
  }
  const items = levels
    .slice(0, MOST_IN_LEGEND)
    .map((level) => make("li", {}, swatch(look(level)), column.levels[level]));
  if (levels.length > MOST_IN_LEGEND)
    items.push(make("li", {}, `and ${levels.length - MOST_IN_LEGEND} more`));
  if (unknown.length) items.push(make("li", {}, ...unknown));
  return make("ul", { className: "key" }, ...items);
}

export function colourMenu({ map, colours }) {
  const options = map.columns.map(({ name }, at) => new Option(name, at));
  const menu = make(
    "select",
    { id: "colour", autocomplete: "off", onchange: () => choose({ colour: +menu.value }) },
    ...options,
  );
  onChoice(({ colour }) => {
    menu.value = map.columns[colour] ? colour : 0;
    byId("map-legend").replaceChildren(+menu.value ? legendOf(map.columns[colour], colours) : "");
  });
  return make("label", {}, "Colour by ", menu);
}
