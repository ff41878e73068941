// Plays episodes side by side, all at the same step, with their scores and actions.
import { button, make, shortNumber } from "./dom.js";
import { drawFilm, keyItem, unpack } from "./films.js";

const STEPS_A_SECOND = [1, 2, 5, 10, 30];
const stillPreferred = matchMedia("(prefers-reduced-motion: reduce)");

// A recording may lack the frame after its last step.
const lastStep = ({ frames, rewards, actions }) =>
  Math.max(frames - 1, rewards?.length ?? 0, actions?.[0].length ?? 0);

export class Player {
  screens = [];
  step = 0;
  onStep = () => {};
  #timer = null;
  #latest = null;

  constructor(root, replays, hint = "") {
    this.root = root;
    this.replays = replays;
    this.heading = make("p", { role: "status" }, hint);
    this.toggle = button("Play", () => this.run(this.#timer === null));
    this.slider = make("input", { type: "range", min: 0, max: 0, ariaLabel: "Step" });
    this.slider.oninput = () => this.#stopAt(+this.slider.value);
    this.counter = make("span");
    const speeds = STEPS_A_SECOND.map((speed) => new Option(`${speed} a second`, speed, false, speed === 5));
    this.speed = make(
      "select",
      { ariaLabel: "Speed", onchange: () => this.run(this.#timer !== null) },
      ...speeds,
    );
    const back = button("<", () => this.#stopAt(this.step - 1), { ariaLabel: "Step back" });
    const forward = button(">", () => this.#stopAt(this.step + 1), { ariaLabel: "Step forward" });
    const controls = make(
      "div",
      { className: "controls" },
      this.toggle,
      back,
      forward,
      this.slider,
      this.counter,
      this.speed,
    );
    this.stage = make("div", { className: "screens" });
    const key = make("ul", { className: "key" }, ...replays.key.map(keyItem));
    this.body = make("div", { hidden: true }, controls, this.stage, key);
    root.append(this.heading, this.body);
  }

  // Each episode is an `id` and a `caption`.
  async show(episodes, heading = "") {
    this.#latest = episodes;
    const screens = await Promise.all(episodes.map((episode) => this.#screen(episode)));
    if (this.#latest !== episodes) return;
    this.screens = screens;
    this.heading.textContent = heading;
    this.body.hidden = !screens.length;
    this.stage.replaceChildren(...screens.map((screen) => screen.figure));
    this.slider.max = Math.max(0, ...screens.map(({ film }) => (film ? lastStep(film) : 0)));
    this.#stopAt(0);
  }

  async play(episodes, heading) {
    await this.show(episodes, heading);
    this.run(!stillPreferred.matches);
    // On a narrow screen the player is under what was clicked.
    if (this.root.getBoundingClientRect().top > innerHeight - 100)
      this.root.scrollIntoView({ block: "nearest" });
  }

  run(playing) {
    clearInterval(this.#timer);
    const last = +this.slider.max;
    const tick = () => (this.step < last ? this.#seek(this.step + 1) : this.run(false));
    if (playing && this.step === last) this.#seek(0);
    this.#timer = playing ? setInterval(tick, 1000 / this.speed.value) : null;
    this.toggle.textContent = playing ? "Pause" : "Play";
  }

  async #screen({ id, caption }) {
    const film = Object.hasOwn(this.replays.films, id) ? await unpack(this.replays.films[id]) : null;
    const canvas = make("canvas", { hidden: !film, role: "img", ariaLabel: "The board" });
    const now = make(
      "output",
      { ariaLive: "off" },
      film ? "" : "This page has no room for its replay. bte replay draws it.",
    );
    return {
      id,
      film,
      canvas,
      now,
      figure: make("figure", {}, canvas, make("figcaption", {}, now, caption)),
    };
  }

  #stopAt(step) {
    this.run(false);
    this.#seek(Math.min(Math.max(step, 0), +this.slider.max));
  }

  #seek(step) {
    this.step = step;
    this.slider.value = step;
    this.counter.textContent = `step ${step} of ${this.slider.max}`;
    for (const { film, canvas, now } of this.screens.filter((screen) => screen.film)) {
      drawFilm(canvas, film, step);
      now.textContent = this.#commentary(film, step).join("\n");
    }
    this.onStep(step);
  }

  #commentary({ rewards, actions = [] }, step) {
    const score = rewards?.slice(0, step).reduce((sum, reward) => sum + reward, 0);
    const lines = actions.map((taken, seat) => {
      const who = seat === 0 ? "Teammate" : actions.length > 2 ? `Partner ${seat}` : "Partner";
      return `${who}: ${this.#inWords(taken[step])}`;
    });
    return rewards ? [`Score: ${shortNumber(score)}`, ...lines] : lines;
  }

  #inWords(action) {
    if (action === undefined) return "the episode is over";
    if (Array.isArray(action)) return action.filter((value) => value !== null).join(", ") || "no action";
    return action === null ? "no action" : (this.replays.words[action] ?? `action ${action}`);
  }
}

// A section's own episodes, which wait to be played.
export function showDuet(root) {
  const { replays, captions } = JSON.parse(root.firstElementChild.textContent);
  return new Player(root, replays).show(captions.map((caption, id) => ({ id, caption })));
}
