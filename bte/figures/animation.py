"""A film as a GIF, and one frame of it as a picture."""

import io
from collections.abc import Sequence

from anyascii import anyascii
from PIL import Image, ImageDraw, ImageFont

from bte.figures.colours import SIDES
from bte.games.films import TEAMMATE_COLOUR, Film, Sprite

_SIDE = 420
_FOOT = 24
_MILLISECONDS = 200


def gif(film: Film, caption: str) -> bytes:
    board = _board(film, _FOOT)

    def frame(number: int) -> Image.Image:
        ImageDraw.Draw(image := _frame(film, board, number)).text(
            (4, board.height - _FOOT + 6),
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


def still(film: Film, number: int, moves: Sequence[tuple[int, int] | None] = ()) -> bytes:
    """With an arrow from the teammate for each side's move."""
    pen, cell = (
        ImageDraw.Draw(image := _frame(film, _board(film, 1), number)),
        _SIDE // max(film.shape),
    )
    own = (places for sprite, places in film.layers if sprite.colour == TEAMMATE_COLOUR)
    for _, row, col in [place for places in own for place in places[places[:, 0] == number]][:1]:
        for move, colour in zip(moves, SIDES, strict=False):
            if move:
                centre, way = complex(col + 0.5, row + 0.5), complex(move[1], move[0])
                outline = (
                    0.3 + 0.07j,
                    0.7 + 0.07j,
                    0.7 + 0.2j,
                    1.05,
                    0.7 - 0.2j,
                    0.7 - 0.07j,
                    0.3 - 0.07j,
                )
                corners = (cell * (centre + way * corner) for corner in outline)
                pen.polygon([(corner.real, corner.imag) for corner in corners], colour, "white")
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _board(film: Film, foot: int) -> Image.Image:
    cell = _SIDE // max(film.shape)
    height, width = (count * cell for count in film.shape)
    width, height = (
        Image.open(io.BytesIO(film.pictures[0])).size if film.pictures else (width, height)
    )
    pen = ImageDraw.Draw(board := Image.new("RGB", (width + 1, height + foot), "white"))
    for top in range(0, 0 if film.pictures else height, cell):
        for left in range(0, width, cell):
            pen.rectangle((left, top, left + cell, top + cell), outline="#d5dae1")
    for sprite, row, col in film.scenery:
        _draw(pen, sprite, row, col, cell)
    return board


def _frame(film: Film, board: Image.Image, number: int) -> Image.Image:
    pen = ImageDraw.Draw(image := board.copy())
    if film.pictures:
        image.paste(Image.open(io.BytesIO(film.pictures[number])))
    for sprite, places in film.layers:
        for _, row, col in places[places[:, 0] == number].tolist():
            _draw(pen, sprite, row, col, _SIDE // max(film.shape))
    return image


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
        case "frame":
            pen.rectangle(box, outline=sprite.colour, width=3)
        case "ring":
            pen.ellipse(box, outline=sprite.colour, width=3)
    if sprite.text:
        pen.text((x, y), sprite.text, ink, ImageFont.load_default(1.3 * half), anchor="mm")
