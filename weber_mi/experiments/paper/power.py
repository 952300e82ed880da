"""Monte Carlo power of H1, H2, H3 and H7 under the paper's own generating models."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import stats
from scipy.special import expit, log_expit, ndtr, ndtri

from weber_mi.core import progress
from weber_mi.experiments.paper import ALPHA
from weber_mi.experiments.paper.hypotheses import H7_SHARE
from weber_mi.stats.mantel import permuted_rdms, unit_ranks
from weber_mi.stats.scaling import differences, r_squared
from weber_mi.stimuli.domain import PAPER_SEED, get_domain
from weber_mi.stimuli.pairs import draw_pairs

SIMULATIONS = 5000
_CHUNK = 500
_PERMUTATIONS = 1000
_PROMPTS, _CONTROLS = 200, 10
Passes = Bool[np.ndarray, " simulation"]


class Outcome(NamedTuple):
    simulated: Passes
    """By the criterion of the paper's power analysis."""
    rule: Passes
    """By the rule that then decides the hypothesis, at one layer and domain."""
    formula: float = np.nan


def _h1(effect: float, n: int, rng: np.random.Generator) -> Outcome:
    values = np.array([item.value for item in get_domain("numerical").items])
    log = differences(np.log(values))
    linear = differences(values)
    # Noise that is averaged with its transpose has half the variance.
    observed = (log + rng.normal(0, effect / np.sqrt(2), (n, len(log)))).clip(0)
    ranks = unit_ranks(observed)
    better_fit = r_squared(observed, log) > r_squared(observed, linear)

    def significant(contrast: Float[np.ndarray, " pair"]) -> Passes:
        null = np.vstack(list(permuted_rdms(contrast, _PERMUTATIONS, rng))) @ ranks.T
        return ((null >= ranks @ contrast).sum(axis=0) + 1) / (_PERMUTATIONS + 1) < ALPHA

    lead = unit_ranks(log) - unit_ranks(linear)
    rule = better_fit & (ranks @ lead > 0) & significant(unit_ranks(log))
    return Outcome(better_fit & significant(lead), rule)


def _h2(effect: float, n: int, rng: np.random.Generator) -> Outcome:
    design = get_domain("numerical").pairs
    assert design is not None
    baseline, ratio = np.array([pair[:2] for pair in draw_pairs(design, PAPER_SEED)]).T
    p = ndtr(np.log(ratio) / (effect * np.sqrt(2))) + rng.normal(0, 0.02, (n, len(ratio)))
    trials = rng.random(p.shape) < p.clip(0.01, 0.99)
    correct = trials.reshape(n, -1, design.per_cell).mean(axis=-1)
    b = baseline[:: design.per_cell]
    r = ratio[:: design.per_cell]
    by_ratio, by_difference, flat = (
        design.per_cell * _best_log_likelihood(x, correct) for x in (np.log(r), b * (r - 1), 0 * r)
    )
    critical = stats.chi2.isf(ALPHA, 1)
    simulated = (by_ratio > by_difference) & (2 * (by_ratio - flat) > critical)
    return Outcome(simulated, 2 * (by_ratio - by_difference) > critical)


def _best_log_likelihood(
    x: Float[np.ndarray, " cell"], correct: Float[np.ndarray, "simulation cell"]
) -> Float[np.ndarray, " simulation"]:
    """Of a logistic regression on equal cells, per trial of a cell, by Newton's method."""
    design = np.column_stack([np.ones_like(x), x / (x.std() or 1)])
    weights = np.zeros((len(correct), 2))
    for _ in range(30):
        p = expit(weights @ design.T)
        hessian = np.einsum("sc,ci,cj->sij", p * (1 - p), design, design) + 1e-9 * np.eye(2)
        weights += np.linalg.solve(hessian, ((correct - p) @ design)[..., None])[..., 0]
    z = weights @ design.T
    return (correct * log_expit(z) + (1 - correct) * log_expit(-z)).sum(axis=1)


def _h3(effect: float, n: int, rng: np.random.Generator) -> Outcome:
    steps = len(get_domain("numerical").items) - 1
    x, noise = rng.standard_normal((2, n, steps))
    # Normal variables with this correlation have a Spearman's rho of `effect`.
    r = 2 * np.sin(np.pi * effect / 6)
    rho = (unit_ranks(x) * unit_ranks(r * x + np.sqrt(1 - r**2) * noise)).sum(axis=1)
    critical = stats.t.ppf(ALPHA, steps - 2)
    fisher = ndtri(ALPHA) / np.sqrt(steps - 3)
    formula = ndtr(ndtri(ALPHA) - np.arctanh(effect) * np.sqrt(steps - 3))
    return Outcome(
        rho < np.tanh(fisher), rho < critical / np.hypot(critical, np.sqrt(steps - 2)), formula
    )


def _h7(effect: float, n: int, rng: np.random.Generator) -> Outcome:
    moved = np.abs(rng.normal(effect, 1, (n, _PROMPTS)))
    known = ndtri(1 - 0.025 / 2)
    drawn = np.percentile(np.abs(rng.standard_normal((n, _PROMPTS, _CONTROLS))), 97.5, axis=-1)
    each = ndtr(effect - known) + ndtr(-effect - known)
    formula = stats.binom.sf(H7_SHARE * _PROMPTS - 1, _PROMPTS, each)
    simulated, rule = ((moved > bar).mean(axis=1) >= H7_SHARE for bar in (known, drawn))
    return Outcome(simulated, rule, formula)


Simulation = Callable[[float, int, np.random.Generator], Outcome]
# What the effect is, the sizes that are tried with the paper's first, and the simulation.
_STUDIES: dict[str, tuple[str, tuple[float, ...], Simulation]] = {
    "H1": ("noise SD", (0.3, 3, 10), _h1),
    "H2": ("internal noise", (0.15, 1, 3), _h2),
    "H3": ("rho", (-0.559, -0.4, -0.7, 0), _h3),
    "H7": ("d", (2.99, 2.5, 2, 0), _h7),
}


def power(*, simulations: int = SIMULATIONS, seed: int = PAPER_SEED) -> pd.DataFrame:
    """`power` is by the paper's criterion, with an exact interval; `rule_power` by the rule itself.

    `formula` is the paper's closed form, where it has one.
    """
    return pd.DataFrame(_rows(simulations, np.random.default_rng(seed)))


def _rows(simulations: int, rng: np.random.Generator) -> Iterator[dict[str, object]]:
    cases = [(name, size) for name, (_, sizes, _) in _STUDIES.items() for size in sizes]
    chunks = np.diff([*range(0, simulations, _CHUNK), simulations])
    for done, (name, size) in enumerate(cases):
        progress.advance(done, len(cases))
        effect, _, simulate = _STUDIES[name]
        outcomes = [simulate(size, n, rng) for n in chunks]
        passed = int(sum(outcome.simulated.sum() for outcome in outcomes))
        interval = stats.binomtest(passed, simulations).proportion_ci()
        yield {
            "hypothesis": name,
            "effect": effect,
            "size": size,
            "power": passed / simulations,
            "power_low": interval.low,
            "power_high": interval.high,
            "formula": outcomes[0].formula,
            "rule_power": sum(outcome.rule.sum() for outcome in outcomes) / simulations,
        }
