"""The verdict `crosses_formats`: do digits and number words share a representation?"""

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

from weber_mi.core.questions import (
    Answer,
    Question,
    cannot_tell,
    grid_only,
    unsettled,
)
from weber_mi.experiments.scale.accounts import annotated, spelling
from weber_mi.experiments.scale.fits import (
    Representation,
    noise_normalised,
)
from weber_mi.experiments.scale.rules.scope import (
    MORE,
    decide,
)
from weber_mi.experiments.shared.wording import Wording
from weber_mi.stats.components import inner_products
from weber_mi.stats.intervals import bounded
from weber_mi.stats.jackknife import estimate
from weber_mi.stats.linked import PartialRegression, Scale, Terms
from weber_mi.stats.scaling import differences

LEAST_SHARED = 0.25
"""Two unrelated representations share less than this by chance, in 64 dimensions or more."""

CROSSES_FORMATS = Question(
    "crosses_formats",
    "Do digits and number words share a representation?",
    "shared proportion of the representation",
    summary=grid_only,
    label="sharing by digits and words",
    background="We test whether “forty” and “seventy” differ along the same directions as “40” "
    "and “70”. The score is 100% if magnitude moves the activations in the same way in both "
    "notations, and near 0% if the directions are unrelated. A yes requires a score "
    f"significantly above {LEAST_SHARED:.0%}.",
)


def has_words(fitted: Representation) -> bool:
    """Tell whether every magnitude was shown in words too."""
    in_digits = fitted.distances.values
    return list(fitted.with_words.values[len(in_digits) :]) == list(in_digits)


def crosses_formats(fitted: Representation) -> Answer:
    """Judge whether "forty" and "seventy" differ along the same directions as "40" and "70"."""
    if not has_words(fitted):
        return cannot_tell("not_applicable", "The magnitudes were not also shown in words.")
    across, within = _format_covariances(fitted)
    if not estimate(within).low > 0:
        return cannot_tell("rival", "The words' spelling and length could explain the order.")
    share = bounded(estimate(across / within), -1, 1)
    measured = f"digits and number words share {share:z.0%} of their representation."
    wording = Wording(f"{share:z.0%} shared", needs=MORE)
    rules = [
        wording.rule(share.low > LEAST_SHARED, "yes", ""),
        wording.rule(share.high < LEAST_SHARED, "no", ""),
        wording.rule(True, "cannot_tell", "", reason=unsettled(share, LEAST_SHARED)),
    ]
    return decide(
        fitted, rules, measured, share, LEAST_SHARED, "unrelated representations, at most"
    )


def _format_covariances(fitted: Representation) -> Terms:
    """Relate the number line to the activations' inner products across formats, and within them.

    Returns:
        The two partial covariances, each as the samples of a jackknife.
    """
    design = fitted.design
    count = len(design.items)
    both = fitted.with_words
    layers = noise_normalised(both.euclidean[fitted.rows] ** 2, both.items)
    gram = np.mean([inner_products(squares / (squares.mean() or 1)) for squares in layers], axis=0)
    digits_by_words = gram[:count, count:]
    across = squareform(digits_by_words + digits_by_words.T, checks=False)
    within = squareform(gram[:count, :count] + gram[count:, count:], checks=False)
    # With an offset for each item, minus an inner product is as good as a squared distance.
    observed = -np.stack([across, within])

    line = fitted.fits["euclidean"].line.smooth
    predicted = design.regression.predict(fitted.views["euclidean"], line)[0]
    word_controls = _word_controls(design.items, annotated(both.items[count:]), line)
    regression = PartialRegression(np.vstack([design.controls, word_controls]), design.groups)
    return regression.products(observed, predicted)


def _word_controls(digits: pd.DataFrame, words: pd.DataFrame, line: Scale) -> Terms:
    """List the words' spelling, and their length's products with the digits' length and size."""
    first, second = np.triu_indices(len(words), 1)

    def steps(values: np.ndarray) -> np.ndarray:
        return values[first] - values[second]

    word_tokens = steps(words["n_tokens"].fillna(0).to_numpy(float))
    digit_tokens = steps(digits["n_tokens"].fillna(0).to_numpy(float))
    letters = differences(words["text"].str.len().to_numpy(float))
    products = [word_tokens**2, word_tokens * digit_tokens, word_tokens * steps(line)]
    return np.vstack([spelling(words), letters, *products])
