// Text from a study is only ever set as text.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const button = (text, onclick, properties = {}) =>
  make("button", { type: "button", onclick, ...properties }, text);

export const shortNumber = (value) =>
  (+value.toPrecision(Math.abs(value) < 100 ? 3 : 5)).toLocaleString("en", { maximumSignificantDigits: 5 });

export function download(blob, name) {
  make("a", { href: URL.createObjectURL(blob), download: name }).click();
}

export const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
