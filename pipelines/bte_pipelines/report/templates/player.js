// Plays films on canvases, all at the same step. Text from the study is only ever set as text.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const views = {};

// Bokeh typesets a label that holds TeX's delimiters, so a zero-width space breaks them up.
const plain = (text) => text.replace(/[$\\]/g, "$&\u200b");
const bytesOf = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
const field = (name) => ({ field: name });

function figure(options) {
  const made = Bokeh.Plotting.figure({ sizing_mode: "stretch_both", toolbar_location: null, tools: [], ...options });
  made.toolbar.logo = null;
  return made;
}

async function mount(id, plot) {
  views[id] = await Bokeh.Plotting.show(plot, byId(id));
  await views[id].ready;
}

async function unpack(id) {
  if (!Object.hasOwn(data.replays, id)) return null;
  const stream = new Blob([bytesOf(data.replays[id])]).stream().pipeThrough(new DecompressionStream("deflate"));
  const film = await new Response(stream).json();
  const decode = (text) => createImageBitmap(new Blob([bytesOf(text)]));
  film.pictures = await Promise.all(film.pictures.map(decode));
  film.byFrame = Array.from({ length: film.frames }, () => []);
  for (const [sprite, gaps, rows, cols] of film.layers) {
    let frame = 0;
    gaps.forEach((gap, at) => film.byFrame[(frame += gap)].push([sprite, rows[at], cols[at]]));
  }
  return film;
}

function drawSprite(pen, cell, [[shape, colour, size, text, right, down], row, col]) {
  const [x, y, half] = [(col + 0.5 + right) * cell, (row + 0.5 + down) * cell, (size * cell) / 2];
  Object.assign(pen, { fillStyle: colour, strokeStyle: colour, lineWidth: 3 });
  pen.beginPath();
  if (shape === "square") pen.rect(x - half, y - half, 2 * half, 2 * half);
  else pen.arc(x, y, half, 0, 2 * Math.PI);
  if (shape === "ring") pen.stroke();
  else if (shape !== "label") {
    pen.fill();
    pen.fillStyle = "white";
  }
  Object.assign(pen, { font: `${1.3 * half}px sans-serif`, textAlign: "center", textBaseline: "middle" });
  pen.fillText(text, x, y);
}

function drawFilm(canvas, film, step) {
  const pen = canvas.getContext("2d");
  pen.clearRect(0, 0, canvas.width, canvas.height);
  if (!film) return;
  const picture = film.pictures[Math.min(step, film.frames - 1)];
  if (picture) {
    const scale = canvas.width / Math.max(picture.width, picture.height);
    const box = [0, 0, scale * picture.width, scale * picture.height];
    pen.drawImage(picture, ...box);
    return Object.assign(pen, { strokeStyle: "#d5dae1", lineWidth: 2 }).strokeRect(...box);
  }
  const cell = canvas.width / Math.max(...film.shape);
  Object.assign(pen, { strokeStyle: "#d5dae1", lineWidth: 1 });
  for (let row = 0; row < film.shape[0]; row++)
    for (let col = 0; col < film.shape[1]; col++) pen.strokeRect(col * cell, row * cell, cell, cell);
  for (const placed of [...film.scenery, ...film.byFrame[Math.min(step, film.frames - 1)]])
    drawSprite(pen, cell, placed);
}

const player = {
  films: new Map(),
  timer: null,
  onStep: () => {},

  show(screen, film, caption) {
    this.films.set(screen, film);
    byId(screen).querySelector("figcaption").textContent = caption;
    byId("step").max = Math.max(1, ...[...this.films.values()].map((f) => f?.frames ?? 1)) - 1;
    this.seek(0);
  },
  seek(step) {
    byId("step").value = step;
    byId("at").textContent = `step ${step} of ${byId("step").max}`;
    for (const [screen, film] of this.films) drawFilm(byId(screen).querySelector("canvas"), film, step);
    this.onStep(step);
  },
  run(playing) {
    clearInterval(this.timer);
    const slider = byId("step");
    const tick = () => (+slider.value < +slider.max ? this.seek(+slider.value + 1) : this.run(false));
    if (playing && slider.value === slider.max) this.seek(0);
    this.timer = playing ? setInterval(tick, 200) : null;
    byId("play").textContent = playing ? "Pause" : "Play";
  },
};

byId("play").addEventListener("click", () => player.run(player.timer === null));
byId("step").addEventListener("input", (event) => {
  player.run(false);
  player.seek(+event.target.value);
});
