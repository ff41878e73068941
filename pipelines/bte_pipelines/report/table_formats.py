"""A table of text as CSV, LaTeX or Markdown, in which a user's text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

Rows = Sequence[Sequence[str]]

_NUMBER = r"[-+]?\d[\d,]*(?:\.\d+)?"
_ESTIMATE = re.compile(rf"({_NUMBER}) \[({_NUMBER}), ({_NUMBER})\]")
_LATEX = str.maketrans(
    {letter: f"\\{letter}" for letter in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def spreadsheet_text(text: str) -> str:
    """A spreadsheet would run text that starts like a formula, and a model can write anything."""
    return f"'{text}" if re.match(r"\s*[=+@-](?![\d.]*(e[-+]?\d+)?$)", text) else text


def as_csv(header: Sequence[str], rows: Rows) -> str:
    """A column of estimates becomes three of numbers."""
    columns: list[Sequence[str]] = []
    for name, *cells in zip(header, *rows, strict=True):
        found = list(map(_ESTIMATE.fullmatch, cells))
        if any(found):
            each = (
                ends.groups() if ends else (cell, "", "")
                for cell, ends in zip(cells, found, strict=True)
            )
            columns += zip((name, f"{name} low", f"{name} high"), *each, strict=True)
        else:
            columns.append([name, *cells])
    plain = (
        [
            c.replace(",", "") if re.fullmatch(r"-?\d{1,3}(,\d{3})+", c) else spreadsheet_text(c)
            for c in column
        ]
        for column in columns
    )
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(zip(*plain, strict=True))
    return text.getvalue()


def as_latex(header: Sequence[str], rows: Rows) -> str:
    """A `tabular`, which needs the booktabs package."""

    def line(cells: Iterable[str]) -> str:
        escaped = (" ".join(cell.split()).translate(_LATEX) for cell in cells)
        text = " & ".join(re.sub(r"(?<![\w-])-(?=\d)", "$-$", cell) for cell in escaped)
        # After a line's end, these would be read as its options.
        return "{}" * text.startswith(("[", "*")) + text + r" \\"

    sides = "".join("r" if numbers else "l" for numbers in of_numbers(header, rows))
    head = [f"\\begin{{tabular}}{{{sides}}}", r"\toprule", line(header), r"\midrule"]
    return "\n".join([*head, *map(line, rows), r"\bottomrule", r"\end{tabular}", ""])


def as_markdown(header: Sequence[str], rows: Rows) -> str:
    def line(cells: Iterable[str]) -> str:
        special = r"[\\`*|<>\[\]&$~]|(?<![^\W_])_|_(?![^\W_])"
        return (
            f"| {' | '.join(re.sub(special, _escaped, ' '.join(cell.split())) for cell in cells)} "
            "|\n"
        )

    sides = "".join("---:|" if numbers else "---|" for numbers in of_numbers(header, rows))
    return "".join([line(header), f"|{sides}\n", *map(line, rows)])


def _escaped(found: re.Match[str]) -> str:
    return f"\\{found[0]}"


def of_numbers(header: Sequence[str], rows: Rows) -> list[bool]:
    """For each column, whether most of it is."""
    counts = (
        sum(bool(re.match(rf"{_NUMBER}\b", row[at])) for row in rows) for at in range(len(header))
    )
    return [2 * count > len(rows) for count in counts]
