// Unpacking a replay, and drawing one of its frames.
import { make } from "./dom.js";

const bytesOf = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

export async function unpack(packed) {
  const stream = new Blob([bytesOf(packed)]).stream().pipeThrough(new DecompressionStream("deflate"));
  const film = await new Response(stream).json();
  film.pictures = await Promise.all(
    film.pictures.map((text) => createImageBitmap(new Blob([bytesOf(text)]))),
  );
  film.byFrame = Array.from({ length: film.frames }, () => []);
  for (const [sprite, gaps, rows, cols] of film.layers) {
    let frame = 0;
    for (const [at, gap] of gaps.entries()) {
      frame += gap;
      film.byFrame[frame].push([sprite, rows[at], cols[at]]);
    }
  }
  return film;
}

function drawSprite(pen, cell, [[shape, colour, size, text, right, down], row, col]) {
  const [x, y, half] = [(col + 0.5 + right) * cell, (row + 0.5 + down) * cell, (size * cell) / 2];
  Object.assign(pen, { fillStyle: colour, strokeStyle: colour, lineWidth: 4 });
  pen.beginPath();
  if (shape === "square" || shape === "frame") pen.rect(x - half, y - half, 2 * half, 2 * half);
  else pen.arc(x, y, half, 0, 2 * Math.PI);
  if (shape === "ring" || shape === "frame") pen.stroke();
  else if (shape !== "label") {
    pen.fill();
    // A white plate needs an edge.
    Object.assign(pen, { fillStyle: "white", strokeStyle: "#0005", lineWidth: 1 }).stroke();
  }
  Object.assign(pen, { font: `${1.3 * half}px sans-serif`, textAlign: "center", textBaseline: "middle" });
  pen.fillText(text, x, y);
}

export function drawFilm(canvas, film, step) {
  const frame = Math.min(step, film.frames - 1);
  const picture = film.pictures[frame];
  const [rows, cols] = picture ? [picture.height, picture.width] : film.shape;
  const cell = 600 / Math.max(rows, cols);
  const pen = Object.assign(canvas, { width: cols * cell, height: rows * cell }).getContext("2d");
  if (picture) return pen.drawImage(picture, 0, 0, canvas.width, canvas.height);
  pen.strokeStyle = "#d5dae1";
  for (let row = 0; row < rows; row++)
    for (let col = 0; col < cols; col++) pen.strokeRect(col * cell, row * cell, cell, cell);
  for (const placed of [...film.scenery, ...film.byFrame[frame]]) drawSprite(pen, cell, placed);
}

export function keyItem([sprite, meaning]) {
  const canvas = make("canvas", { width: 48, height: 48 });
  drawSprite(canvas.getContext("2d"), 48, [sprite, 0, 0]);
  return make("li", {}, canvas, meaning);
}
