// What the reader has chosen. It lives in the browser's history, so Back and a reload restore it.

export const chosen = () => ({ hidden: [], colour: 0, ...history.state });

export function choose(change, url) {
  history.pushState({ ...chosen(), ...change }, "", url);
  dispatchEvent(new Event("choice"));
}

export function onChoice(apply) {
  for (const event of ["choice", "popstate", "pageshow"]) addEventListener(event, () => apply(chosen()));
  apply(chosen());
}
