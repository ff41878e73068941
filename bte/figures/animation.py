"""A film as a GIF."""

import io

from anyascii import anyascii
from PIL import Image, ImageDraw, ImageFont

from bte.games.films import Film, Sprite

_SIDE = 420
_FOOT = 24
_MILLISECONDS = 200


def gif(film: Film, caption: str) -> bytes:
    cell = _SIDE // max(film.shape)
    height, width = (count * cell for count in film.shape)
    pictures = [Image.open(io.BytesIO(file)) for file in film.pictures]
    width, height = pictures[0].size if pictures else (width, height)
    board = Image.new("RGB", (width + 1, height + _FOOT), "white")
    pen = ImageDraw.Draw(board)
    for top in range(0, 0 if pictures else height, cell):
        for left in range(0, width, cell):
            pen.rectangle((left, top, left + cell, top + cell), outline="#d5dae1")
    for sprite, row, col in film.scenery:
        _draw(pen, sprite, row, col, cell)

    def frame(number: int) -> Image.Image:
        pen = ImageDraw.Draw(image := board.copy())
        if pictures:
            image.paste(pictures[number])
        for sprite, places in film.layers:
            for _, row, col in places[places[:, 0] == number].tolist():
                _draw(pen, sprite, row, col, cell)
        pen.text(
            (4, height + 6),
            f"{number}/{film.frames - 1}  {anyascii(caption)}",
            "#1c2430",
            font_size=12,
        )
        return image.quantize(64, Image.Quantize.FASTOCTREE)

    frame(0).save(
        file := io.BytesIO(),
        "GIF",
        save_all=True,
        append_images=map(frame, range(1, film.frames)),
        duration=_MILLISECONDS,
        loop=0,
    )
    return file.getvalue()


def _draw(pen: ImageDraw.ImageDraw, sprite: Sprite, row: int, col: int, cell: int) -> None:
    x, y, half = (
        (col + 0.5 + sprite.right) * cell,
        (row + 0.5 + sprite.down) * cell,
        sprite.size * cell / 2,
    )
    box, ink = (x - half, y - half, x + half, y + half), sprite.colour
    match sprite.shape:
        case "square":
            pen.rectangle(box, sprite.colour)
            ink = "white"
        case "circle":
            pen.ellipse(box, sprite.colour)
            ink = "white"
        case "ring":
            pen.ellipse(box, outline=sprite.colour, width=3)
    if sprite.text:
        pen.text((x, y), sprite.text, ink, ImageFont.load_default(1.3 * half), anchor="mm")
