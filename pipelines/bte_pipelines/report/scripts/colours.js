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
const UNKNOWN = { color: "#bbbbbb", marker: "circle", letter: "●" };
const SHAPES = Object.entries({
  circle: "●",
  square: "■",
  triangle: "▲",
  diamond: "◆",
  inverted_triangle: "▼",
  plus: "✚",
  hex: "⬢",
  star: "★",
});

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
    if (value === null) return UNKNOWN;
    if (!column.levels) return { color: onRamp(VIRIDIS, (value - low) / (high - low)), marker: "circle" };
    const [marker, letter] = SHAPES[value % SHAPES.length];
    return { color: colours[value % colours.length], marker, letter };
  };
}

export function swatch({ color, letter }) {
  const made = make("span", { ariaHidden: "true" }, `${letter} `);
  made.style.color = color;
  return made;
}
