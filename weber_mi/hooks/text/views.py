"""circuitsvis's views on a page that needs no network."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

_CALL = "CircuitsVis.render(\n"


def labels(tokens: Iterable[str]) -> list[str]:
    """circuitsvis takes a token for markup, so "<s>" would vanish and "<img ...>" would run."""
    return [escape(token, quote=False) for token in tokens]


class Embedded:
    """Turns views into markup, and keeps the `library` that a page must hold once before them."""

    def __init__(self) -> None:
        self.library = ""

    def markup(self, view: Any) -> str:
        """Give a view's markup. circuitsvis leaves its div open, and its other forms go online."""
        head, _, arguments = view.local_src.rpartition(_CALL)
        div, _, self.library = head.partition('<script crossorigin type="module">')
        arguments = arguments.removesuffix("</script>")
        return f"{div.strip().removesuffix('/>')}></div><script>{_CALL}{arguments}</script>"


def page(parts: Sequence[Any]) -> str:
    """Make a page of HTML texts and views."""
    embedded = Embedded()
    body = "".join(part if isinstance(part, str) else embedded.markup(part) for part in parts)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><link rel="icon" href="data:,">'
        "<style>div[style*=padding-bottom] { padding-bottom: 0 !important }</style>"
        '<title>weber_mi</title><body style="font-family: sans-serif">'
        f"<script>{embedded.library}</script>{body}</body></html>"
    )


def framed(html: str, rem: int) -> str:
    """Frame a page within a notebook's cell, of that height."""
    style = f"width: 100%; height: {rem}rem; border: 0; background: white"
    allowed = "allow-scripts allow-downloads"
    return f'<iframe sandbox="{allowed}" style="{style}" srcdoc="{escape(html)}"></iframe>'
