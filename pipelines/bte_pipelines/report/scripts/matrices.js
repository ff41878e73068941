// A matrix as a grid of cells, each of which plays its typical episodes.
import { BLUES, onRamp, rampLegend, rangeOf } from "./colours.js";
import { ARROWS, byId, make, shortNumber } from "./dom.js";
import { described, pairName } from "./episodes.js";
import { Player } from "./player.js";

const MOST_WITH_NUMBERS = 12;

const MATRICES = {
  distances: {
    measure: "distance",
    inWords: (_, row, column, cell) =>
      `${row} and ${column}: ${cell ? [shortNumber(cell[0]), cell[1]].filter(Boolean).join("; ") : "unknown"}.`,
  },
  "cross-play": {
    measure: "mean return",
    inWords: (data, row, column, cell) =>
      `${pairName(data, row, column)}: ${cell ? `return ${cell[1]}` : "not played"}.`,
  },
  confusion: {
    measure: "share of the row",
    inWords: (_, row, column, cell) => `${row} named as ${column}: ${cell ? cell[1] : "never"}.`,
  },
};

function gridOf({ rows, columns, cells }, [low, high], width) {
  const heading = (name, scope) => make("th", { scope, title: name }, make("span", {}, name));
  const count = Math.max(rows.length, columns.length);
  const square = (cell) => {
    const [made, share] = [make("td"), cell ? (cell[0] - low) / (high - low) : 0];
    if (cell)
      made.style.cssText = `background: ${onRamp(BLUES, share)}; color: ${share > 0.62 ? "white" : "black"}`;
    if (cell && count <= MOST_WITH_NUMBERS) made.textContent = cell[0].toFixed(high - low < 10 ? 2 : 0);
    return made;
  };
  const head = make("thead", {}, make("tr", {}, make("th"), ...columns.map((name) => heading(name, "col"))));
  const body = make(
    "tbody",
    {},
    ...rows.map((name, at) => make("tr", {}, heading(name, "row"), ...cells[at].map(square))),
  );
  const grid = make("table", { role: "grid" }, head, body);
  const side = count <= MOST_WITH_NUMBERS ? Math.min(width / count, 48) : Math.max(width / count, 11);
  grid.style.cssText = `--cell: ${side}px; --text: ${Math.min(count <= MOST_WITH_NUMBERS ? side / 2.6 : side - 2, 12)}px`;
  return grid;
}

export function showMatrix(data, name) {
  const [matrix, { measure, inWords }] = [data.matrices[name], MATRICES[name]];
  const player = new Player(
    byId(`${name}-player`),
    data.replays,
    "The chosen cell plays here. The arrow keys and Enter choose one too.",
  );
  const [low, high] = rangeOf(matrix.cells.flat().map((cell) => cell?.[0] ?? null));
  const range = [Math.min(low, 0), high];
  const grid = Object.assign(gridOf(matrix, range, 0.65 * byId(name).clientWidth), { ariaLabel: measure });
  const rows = grid.tBodies[0].rows;
  const placeOf = (square) => [square.parentNode.sectionRowIndex, square.cellIndex - 1];
  const about = (square) => {
    const [row, column] = placeOf(square);
    const cell = matrix.cells[row][column];
    return {
      text: inWords(data, matrix.rows[row], matrix.columns[column], cell),
      ids: [...new Set(cell?.slice(2))],
    };
  };
  // Tab stops at one cell only.
  let current = Object.assign(rows[0].cells[1], { tabIndex: 0 });
  const visit = (square) => {
    Object.assign(current, { ariaSelected: null }).removeAttribute("tabindex");
    current = Object.assign(square, { tabIndex: 0, ariaSelected: "true", ariaLabel: about(square).text });
    current.focus();
    player.heading.textContent = current.ariaLabel;
  };
  const play = (square) => {
    visit(square);
    player.play(
      about(square).ids.map((id) => described(data, id)),
      about(square).text,
    );
  };
  grid.addEventListener(
    "pointerover",
    ({ target }) => target.tagName === "TD" && Object.assign(target, { title: about(target).text }),
  );
  grid.addEventListener("click", ({ target }) => target.tagName === "TD" && play(target));
  grid.onkeydown = (event) => {
    if (!ARROWS[event.key] && event.key !== "Enter") return;
    event.preventDefault();
    if (event.key === "Enter") return play(current);
    const [[row, column], [right, down]] = [placeOf(current), ARROWS[event.key]];
    if (matrix.cells[row + down]?.[column + right] !== undefined)
      visit(rows[row + down].cells[column + right + 1]);
  };
  byId(name).append(make("div", { className: "scroll" }, grid), rampLegend(BLUES, range, measure));
}
