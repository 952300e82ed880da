"""Where the scale holds: the verdicts' rules on parts of the range, and on larger numbers."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from weber_mi.core.activations import Activations
from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Answer
from weber_mi.experiments.scale.fits import FittedCode
from weber_mi.experiments.scale.questions import code_answers
from weber_mi.experiments.scale.summaries import FEWEST_ITEMS
from weber_mi.experiments.shared.wording import span_text


def range_row(code: FittedCode, answers: Mapping[str, Answer], part: str) -> dict[str, object]:
    """A row of `scale_ranges`. The `part` that the verdicts are about is "judged"."""
    # An exponent without an interval is only the end of its search.
    exponent = answers["logarithmic"].effect
    return (
        {"domain": code.data.domain, "part": part, "range": code.extent, "layers": code.layers}
        | {"items": len(code.design.items), "ordered": code.ordered}
        | (exponent if np.isfinite(exponent.low) else Estimate(np.nan)).columns("exponent")
        | {name: answers[name].answer for name in ("compressive", "logarithmic")}
    )


def other_ranges(code: FittedCode, dense: Activations, larger: Activations) -> Iterator[dict]:
    """The design's top decade, the larger numbers, and the design with each decade of those."""
    layers = code.distances.layer_numbers[code.rows].tolist()
    both = _joined(dense.in_digits().select(layer=layers), larger.select(layer=layers))
    least = dense.values.min()
    start, end = 10 ** np.floor(np.log10(larger.values.min())), larger.values.max()
    decades = start * 10 ** np.arange(1, np.ceil(np.log10(end / start)) + 1)
    spans = [("within", start / 10, start), *(("extended", least, top) for top in decades)]
    for part, low, top in [*spans, ("beyond", start, decades[-1])]:
        if ((both.values >= low) & (both.values < top)).sum() >= FEWEST_ITEMS:
            some = both.select(value=slice(low, top - 1))
            fitted = FittedCode(some, extent=span_text(low, top - 1))
            yield range_row(fitted, code_answers(fitted), part)


def _joined(first: Activations, second: Activations) -> Activations:
    later = second.probes.assign(item=second.probes["item"] + len(first.items))
    return replace(
        first,
        states=np.concatenate([first.states, second.states], axis=1),
        items=pd.concat([first.items, second.items], ignore_index=True),
        probes=pd.concat([first.probes, later], ignore_index=True),
    )
