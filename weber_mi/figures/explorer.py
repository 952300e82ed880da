"""The data behind the report's explorer, which templates/explorer.js draws."""

from base64 import b64encode
from typing import Any

import numpy as np
from jaxtyping import Float

from weber_mi.analyses.rivals import fitted_gaps
from weber_mi.analyses.tables import Tables, rows
from weber_mi.core.activations import Activations, Distances
from weber_mi.core.layers import primary_layers


def explored(data: Activations | Distances, tables: Tables) -> dict[str, Any]:
    """One domain. Distances are rounded to a byte, which is all that a picture needs."""
    distances = data.in_digits().distances()
    line = rows(tables, "number_line", domain=data.domain)
    steering = rows(tables, "steering", domain=data.domain, direction="ridge", dose=1)
    effect = ["layer", "delta_p_pushed", "delta_p_pushed_low", "delta_p_pushed_high"]
    tasks = steering.dropna(subset=effect).groupby("task", sort=False) if len(steering) else ()
    return {
        "domain": data.domain,
        "texts": list(distances.items["text"]),
        "start": int(np.median(primary_layers(distances.n_blocks))),
        "layers": [_packed(rdm) for rdm in distances.cosine],
        "accounts": [[name, _packed(gaps)] for name, gaps in fitted_gaps(distances).items()],
        "lines": {
            int(layer): part[["pc1", "pc2"]].round(4).to_numpy().tolist()
            for layer, part in line.groupby("layer")
        },
        "steering": [
            [task, part[effect].sort_values("layer").round(6).to_numpy().tolist()]
            for task, part in tasks
        ],
    }


def _packed(gaps: Float[np.ndarray, " pair"]) -> dict[str, Any]:
    top = float(gaps.max()) or 1.0
    return {
        "top": top,
        "bytes": b64encode(np.rint(255 * gaps / top).astype(np.uint8).tobytes()).decode(),
    }
