// Brings to life whatever the page holds.
import { listContents } from "./contents.js";
import { byId } from "./dom.js";
import { EpisodeMap } from "./map.js";
import { showMatrix } from "./matrices.js";
import { showDuet } from "./player.js";
import { enlivenTable } from "./tables.js";
import { showTrials } from "./trials.js";

const pageData = JSON.parse(byId("data").textContent);
const every = (selector) => [...document.querySelectorAll(selector)];

listContents();
for (const table of every(".table")) enlivenTable(table);
for (const link of every("a[data-picture]")) link.href = link.closest("figure").querySelector("img").src;
for (const name of Object.keys(pageData.matrices ?? {})) showMatrix(pageData, name);
const episodeMap = pageData.map?.ids.length ? new EpisodeMap(pageData) : null;
if (!episodeMap) byId("map")?.closest(".explorer").remove();
await Promise.all([
  episodeMap?.start(),
  pageData.trials?.length && showTrials(pageData),
  ...every(".duet").map(showDuet),
]);

// For the browser's console, and for tests.
globalThis.report = { data: pageData, map: episodeMap };
document.body.dataset.ready = "true";
