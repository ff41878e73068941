// What some of the map's episodes have in common.
import { button, byId, make, shortNumber } from "./dom.js";

const MOST_LEVELS = 4;
const meanOf = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

function columnInWords({ name, levels, values }, points) {
  const known = points.map((at) => values[at]).filter((value) => value !== null);
  if (!known.length) return `${name}: unknown`;
  const lacking = known.length < points.length ? `; ${points.length - known.length} unknown` : "";
  if (!levels) {
    const [mean, low, high] = [meanOf(known), Math.min(...known), Math.max(...known)].map(shortNumber);
    return `${name}: mean ${mean}, from ${low} to ${high}${lacking}`;
  }
  const counts = new Map();
  for (const value of known) counts.set(value, (counts.get(value) ?? 0) + 1);
  const shares = [...counts]
    .sort((a, b) => b[1] - a[1])
    .map(([level, n]) => `${levels[level]} ${Math.round((100 * n) / known.length)}%`);
  const more = shares.length > MOST_LEVELS ? `, and ${shares.length - MOST_LEVELS} more` : "";
  return `${name}: ${shares.slice(0, MOST_LEVELS).join(", ")}${more}${lacking}`;
}

// The nearest to their middle.
function central(map, points) {
  const [x, y] = [map.x, map.y].map((axis) => meanOf(points.map((at) => axis[at])));
  const far = (at) => Math.hypot(map.x[at] - x, map.y[at] - y);
  return points.reduce((best, at) => (far(at) < far(best) ? at : best));
}

export function summarise(map, points, where, colour, play) {
  const told = map.columns.filter(
    ({ name }, at) => [0, colour].includes(at) || ["return", "length", "outcome"].includes(name),
  );
  const title = make(
    "p",
    {},
    make("strong", {}, `${points.length} of ${map.ids.length} episodes ${where}`),
    " ",
  );
  if (points.length) title.append(button("Play a central one", () => play(central(map, points))));
  const lines = points.length
    ? told.map((column) => make("p", { className: "aside" }, columnInWords(column, points)))
    : [];
  byId("summary").replaceChildren(title, ...lines);
}
