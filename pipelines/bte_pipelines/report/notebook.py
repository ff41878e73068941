"""How results show themselves in a notebook."""

from collections.abc import Iterable

from markupsafe import Markup


def framed(page: bytes, height: int = 640) -> str:
    """In a frame of its own, so that its styles and scripts and the notebook's stay apart."""
    frame = Markup(
        '<iframe sandbox="allow-scripts allow-downloads" style="{}" srcdoc="{}"></iframe>'
    )
    return str(
        frame.format(f"width: 100%; height: {height}px; border: 0; resize: vertical", page.decode())
    )


def listing(title: str, lines: Iterable[str]) -> str:
    items = Markup().join(Markup("<li>{}</li>").format(line) for line in lines)
    # Jupyter would typeset what stands between two dollar signs.
    outer = Markup(
        '<div class="tex2jax_ignore mathjax_ignore"><strong>{}</strong><ul>{}</ul></div>'
    )
    return str(outer.format(title, items))
