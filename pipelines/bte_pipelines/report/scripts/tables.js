// Tables that sort by any column, and filter by any text.
import { button, make } from "./dom.js";

const FEWEST_FILTERED = 2;
const collator = new Intl.Collator("en", { numeric: true });

function sortBy(table, heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of table.tHead.rows[0].cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const keyed = [...table.tBodies[0].rows].map((row) => {
    const text = row.cells[heading.cellIndex].textContent;
    return {
      row,
      text,
      number: heading.className === "n" ? Number.parseFloat(text.replaceAll(",", "")) : Number.NaN,
    };
  });
  // What is undefined comes last either way.
  const order = (a, b) =>
    Number.isNaN(a.number) - Number.isNaN(b.number) ||
    sign * (a.number - b.number || collator.compare(a.text, b.text));
  table.tBodies[0].append(...keyed.sort(order).map(({ row }) => row));
}

export function enlivenTable(root) {
  const table = root.querySelector("table");
  for (const heading of table.tHead.rows[0].cells)
    heading.replaceChildren(button(heading.textContent, () => sortBy(table, heading), { title: "Sort" }));
  const rows = [...table.tBodies[0].rows];
  if (rows.length < FEWEST_FILTERED) return;
  const oninput = ({ target }) => {
    const words = target.value.toLowerCase().split(" ");
    for (const row of rows) {
      const text = [...row.cells].map((cell) => cell.textContent.toLowerCase()).join("\n");
      row.hidden = !words.every((word) => text.includes(word));
    }
  };
  const box = make("input", {
    type: "search",
    placeholder: "Filter",
    ariaLabel: "Filter the rows",
    size: 10,
    oninput,
  });
  root.querySelector(".saves").prepend(box, " ");
}
