"""The report's explorer: the table that holds its distances, and its markup."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from weber_mi.core.activations import Distances
from weber_mi.core.layers import primary_layers
from weber_mi.core.tables import Tables, rows
from weber_mi.figures.page import template


def packed_distances(
    distances: Distances, accounts: Mapping[str, Float[np.ndarray, " pair"]]
) -> pd.DataFrame:
    """The cosine distances at each layer, and each account's, with a row for each item.

    `bytes` has the item's distance to each later one in base 64, where 255 stands for `top`. A byte
    is all that a picture needs, and a row for each pair would make millions.
    """
    texts = distances.items["text"]
    ends = np.arange(len(texts) - 1, 0, -1).cumsum()
    layers = zip(distances.layer_numbers, distances.cosine, strict=True)
    matrices = {("layer", str(layer)): gaps for layer, gaps in layers}
    matrices |= {("account", name): gaps for name, gaps in accounts.items()}
    found = []
    for (kind, name), gaps in matrices.items():
        top = float(gaps.max()) or 1.0
        rounded = np.rint(255 * gaps / top).astype(np.uint8)
        for text, row in zip(texts, np.split(rounded, ends), strict=True):
            found.append(
                (distances.domain, kind, name, text, top, b64encode(row.tobytes()).decode())
            )
    return pd.DataFrame(found, columns=["domain", "kind", "name", "text", "top", "bytes"])


def explorer_html(tables: Tables) -> str:
    """The explorer's markup, with every domain's data inside it."""
    domains = tables["explorer"]["domain"].unique()
    return template("explorer.html").render(explorer=[_of_domain(tables, d) for d in domains])


def _of_domain(tables: Tables, domain: str) -> dict[str, Any]:
    """What templates/explorer.js draws."""
    layers, accounts = (
        rows(tables, "explorer", domain=domain, kind=kind).groupby("name", sort=False)
        for kind in ("layer", "account")
    )
    lines = rows(tables, "number_line", domain=domain).groupby("layer")
    names = [name for name, _ in layers]
    return {
        "domain": domain,
        "texts": list(layers.get_group(names[0])["text"]),
        "numbers": list(map(int, names)),
        "start": int(np.median(primary_layers(layers.ngroups - 1))),
        "layers": [_matrix(part) for _, part in layers],
        "accounts": [[name, _matrix(part)] for name, part in accounts],
        "lines": {int(k): part[["pc1", "pc2"]].round(4).to_numpy().tolist() for k, part in lines},
        "steering": _steering(tables, domain),
    }


def _matrix(items: pd.DataFrame) -> dict[str, Any]:
    whole = b"".join(map(b64decode, items["bytes"]))
    return {"top": float(items["top"].iloc[0]), "bytes": b64encode(whole).decode()}


def _steering(tables: Tables, domain: str) -> list[list[Any]]:
    steering = rows(tables, "steering", domain=domain, direction="ridge", dose=1)
    if steering.empty:
        return []
    effect = ["layer", "delta_p_pushed", "delta_p_pushed_low", "delta_p_pushed_high"]
    return [
        [task, part[effect].sort_values("layer").round(6).to_numpy().tolist()]
        for task, part in steering.dropna(subset=effect).groupby("task", sort=False)
    ]
