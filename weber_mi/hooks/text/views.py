"""circuitsvis's views on a page that needs no network."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

_CALL = "CircuitsVis.render(\n"


def labels(tokens: Iterable[str]) -> list[str]:
    """circuitsvis takes a token for markup, so "<s>" would vanish and "<img ...>" would run."""
    return [escape(token, quote=False) for token in tokens]


def page(parts: Sequence[Any]) -> str:
    """A page of HTML texts and views. It holds the views' library once."""
    body, library = "", ""
    for part in parts:
        markup, library = (part, library) if isinstance(part, str) else _split(part)
        body += markup
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><link rel="icon" href="data:,">'
        "<style>div[style*=padding-bottom] { padding-bottom: 0 !important }</style>"
        '<title>weber_mi</title><body style="font-family: sans-serif">'
        f"<script>{library}</script>{body}</body></html>"
    )


def framed(html: str, rem: int) -> str:
    """A page within a notebook's cell, of that height."""
    style = f"width: 100%; height: {rem}rem; border: 0; background: white"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{escape(html)}"></iframe>'


def _split(view: Any) -> tuple[str, str]:
    """A view's markup, and the library that it needs.

    circuitsvis leaves its div open, and its other forms use the network.
    """
    head, _, arguments = view.local_src.rpartition(_CALL)
    div, _, library = head.partition('<script crossorigin type="module">')
    arguments = arguments.removesuffix("</script>")
    return f"{div.strip().removesuffix('/>')}></div><script>{_CALL}{arguments}</script>", library
