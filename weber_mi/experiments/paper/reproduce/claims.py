"""Set each number that the paper prints beside the one that its raw data gives."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd

from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.paper.geometry import h1_layers
from weber_mi.experiments.paper.hypotheses import h5_trends
from weber_mi.experiments.paper.precision import h3_layers
from weber_mi.experiments.paper.statistics.geometry import PAPERS_ACCOUNTS
from weber_mi.experiments.shared.directions import probe_layer


def check_claims(sources: Mapping[str, Tables]) -> pd.DataFrame:
    """Recompute each published number from the tables of each model, "corpus" and "power"."""
    claims = tomllib.loads((files(__package__) / "claims.toml").read_text("utf-8"))
    tables = {name: {**_summaries(own), **own} for name, own in sources.items()}
    return pd.DataFrame(
        {
            "where": claim["where"],
            "model": source,
            "claim": claim["what"],
            "published": printed,
            **_check(claim, printed, tables.get(source, {})),
        }
        for claim in claims["claim"]
        for source, printed in claim["published"].items()
    )


def _check(claim: dict[str, Any], printed: str, tables: Tables) -> dict[str, Any]:
    unchecked = {"recomputed": np.nan, "status": "not_checked"}
    if "table" not in claim:
        return unchecked | {"why": "This needs activations, which are not published."}
    selected = rows(tables, claim["table"])
    if len(selected) and "rows" in claim:
        selected = selected.query(claim["rows"], engine="python")
    if selected.empty:
        return unchecked | {"why": "Its file is absent from this copy of the repository."}

    value = float(selected.eval(claim["value"], engine="python").agg(claim.get("reduce", "mean")))
    refusal = ""
    if claim["table"] == "behaviour":
        task = selected.iloc[0]
        if task["status"] == "unscorable":
            value = np.nan
            refusal = f"Unscorable: {task['summary']}."
        elif np.isnan(value) and claim["value"].startswith("weber"):
            refusal = f"Not identified: {task['weber_note']}."
    if _agrees(value, printed):
        return {"recomputed": value, "status": "agrees", "why": claim.get("note", "")}
    why = [refusal, claim.get("why", "We know of no reason."), claim.get("note", "")]
    return {"recomputed": value, "status": "differs", "why": " ".join(filter(None, why))}


def _agrees(value: float, printed: str) -> bool:
    number = printed.lstrip("<>=")
    # Half of the last printed digit, on either side, since the paper's own rounding is unknown.
    slack = 0.5 * 10.0 ** -len(number.partition(".")[2]) + 1e-9
    at_least = value >= float(number) - slack
    at_most = value <= float(number) + slack
    return {">": at_least, "<": at_most}.get(printed[0], at_least and at_most)


def _summaries(tables: Tables) -> Tables:
    """Compute the counts and trends that the decision rules are made of."""
    if "geometry" not in tables:
        return {}
    geometry = tables["geometry"][tables["geometry"]["account"].isin(PAPERS_ACCOUNTS)]
    cells = geometry.sort_values("aic").groupby(["domain", "metric", "layer", "primary"])
    numbers = rows(tables, "directions", domain="numerical")
    return {
        "h1": h1_layers(geometry).reset_index(),
        "h3": h3_layers(tables["precision"]).reset_index(),
        "h5": h5_trends(tables["exponents"]).rename_axis("domain").reset_index(),
        "best": cells.agg(r2=("r2", "max"), winner=("account", "first")).reset_index(),
        "probe_layer": pd.DataFrame({"layer": [probe_layer(numbers)] if len(numbers) else []}),
    }
