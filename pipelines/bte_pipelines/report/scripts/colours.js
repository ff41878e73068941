// How a column's values look: shapes and colours for levels, and a ramp for amounts.
import { make, shortNumber } from "./dom.js";

export const VIRIDIS = [
  "#440154",
  "#472d7b",
  "#3b528b",
  "#2c728e",
  "#21918c",
  "#28ae80",
  "#5ec962",
  "#addc30",
  "#e8d81c",
];
export const BLUES = [
  "#f7fbff",
  "#deebf7",
  "#c6dbef",
  "#9ecae1",
  "#6baed6",
  "#4292c6",
  "#2171b5",
  "#08519c",
  "#08306b",
];
const PLAIN = { color: "#bbbbbb", marker: "circle", letter: "●", angle: 0, scale: 1 };
// Those of the figures: Bokeh's marker, a letter like it, its turn in degrees, and its size for even ink.
const SHAPES = [
  ["circle", "●", 0, 1],
  ["square", "■", 0, 1],
  ["triangle", "▲", 0, 1.3],
  ["square", "◆", 45, 1],
  ["inverted_triangle", "▼", 0, 1.3],
  ["plus", "✚", 0, 1.2],
  ["triangle", "◀", 90, 1.3],
  ["plus", "✖", 45, 1.2],
  ["triangle", "▶", -90, 1.3],
  ["star", "★", 0, 1.6],
  ["hex", "⬢", 0, 1.1],
];

export function onRamp(ramp, share) {
  const place = Math.min(Math.max(share || 0, 0), 1) * (ramp.length - 1);
  const mixed = (at) => {
    const [low, high] = [Math.floor(place), Math.ceil(place)].map((stop) =>
      Number.parseInt(ramp[stop].slice(at, at + 2), 16),
    );
    return Math.round(low + (place % 1) * (high - low));
  };
  return `rgb(${[1, 3, 5].map(mixed)})`;
}

export function rangeOf(values) {
  const known = values.filter((value) => value !== null);
  return [Math.min(...known), Math.max(...known)];
}

export function rampLegend(ramp, [low, high], name) {
  const bar = make("span", { className: "ramp" });
  bar.style.background = `linear-gradient(to right, ${ramp})`;
  return make("p", { className: "aside" }, `${name}: ${shortNumber(low)}`, bar, shortNumber(high));
}

// From a value of the column to its look.
export function looks(column, colours) {
  const [low, high] = rangeOf(column.values);
  return (value) => {
    if (value === null) return PLAIN;
    if (!column.levels) return { ...PLAIN, color: onRamp(VIRIDIS, (value - low) / (high - low)) };
    const [marker, letter, turn, scale] = SHAPES[value % SHAPES.length];
    return { color: colours[value % colours.length], marker, letter, angle: (turn * Math.PI) / 180, scale };
  };
}

export function swatch({ color, letter }) {
  const made = make("span", { ariaHidden: "true" }, `${letter} `);
  made.style.color = color;
  return made;
}
