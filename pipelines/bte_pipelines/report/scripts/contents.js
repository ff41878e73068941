// The list of the page's sections.
import { byId, make } from "./dom.js";
import { choose } from "./view.js";

export function listContents() {
  const contents = byId("contents");
  const wide = matchMedia("(min-width: 56.01rem)");
  const fit = () => Object.assign(contents, { open: wide.matches });
  const items = [...document.querySelectorAll("main > section")].map((section, at) => {
    Object.assign(section, { id: `section-${at + 1}`, tabIndex: -1 });
    const onclick = (event) => {
      // The browser's own jump would add an entry to the history that has lost the filters.
      event.preventDefault();
      choose({}, `#${section.id}`);
      fit();
      section.focus({ preventScroll: true });
      section.scrollIntoView();
    };
    const title = section.dataset.title ?? section.querySelector("h2").textContent;
    return make("li", {}, make("a", { href: `#${section.id}`, onclick }, title));
  });
  contents.lastElementChild.append(...items);
  wide.onchange = fit;
  fit();
}
