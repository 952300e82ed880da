"""How often are the verdicts on choices wrong? Observers with a known rule answer real designs.

    python benchmarks/calibration_choices.py [simulations]

Each simulation draws new pairs and new noise. A line gives the share of yes and no for each
verdict, and how often k's interval holds the true k. The last lines sum up by kind of claim.
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_expit

import weber_mi as wm

QUESTIONS = ("ratio_dependent", "webers_law")
Rule = Callable[[pd.DataFrame, np.random.Generator], pd.Series]
"""From a task's table to the log odds of A, before noise."""


class Observer(NamedTuple):
    """`truth` is the right answer to each question. "not yes" allows no and cannot_tell."""

    design: str
    rule: Rule
    truth: tuple[str, str]
    k: float = np.nan
    noise: float = 1.0
    choices_only: bool = False


@cache
def design(name: str, seed: int) -> pd.DataFrame:
    """The paper's pairs, the graded pairs of a quick or a full run, or pairs of animals."""
    kind, domain = name.split()
    if kind == "standards":
        return constant_stimuli()
    if kind in ("paper", "items"):
        table = wm.comparisons(domain, seed=seed).table
        return table[table["value_a"] != table["value_b"]]
    task = wm.comparisons(domain, "rose_fell", seed=seed)
    return (task.sample(160, seed=seed) if kind == "quick" else task).table


def constant_stimuli() -> pd.DataFrame:
    """A person's session: four standards at six ratios, answered afresh 40 times in each order."""
    pairs = [(b, b * r) for b in (20, 60, 160, 400) for r in (1.05, 1.1, 1.2, 1.4, 1.8, 2.5)]
    shown = pd.DataFrame([*pairs, *(p[::-1] for p in pairs)] * 40, columns=["value_a", "value_b"])
    (trials,) = wm.read_trials(shown.round().assign(choice="A")).values()
    each = np.arange(len(shown))
    return trials.table.assign(prompt=each, pair=each, cluster=each)


def power(k: float, gain: float = 4, link: Callable = lambda x: x, bias: float = 0) -> Rule:
    def rule(t: pd.DataFrame, rng: np.random.Generator) -> pd.Series:
        size = np.sqrt(t.value_a * t.value_b) / 100
        return bias + link(gain * (t.value_a - t.value_b) / 100 / size**k)

    return rule


def sign(t: pd.DataFrame) -> pd.Series:
    return np.sign(t.value_a - t.value_b)


def log_ratio(t: pd.DataFrame) -> pd.Series:
    return np.log(t.value_a / t.value_b)


def shown(texts: pd.Series) -> pd.Series:
    return texts.str.extract(r"([\d.]+)")[0].astype(float)


def with_quirks(rule: Rule, size: float) -> Rule:
    """Each operand also has a pull of its own, in every pair that it is in."""

    def quirky(t: pd.DataFrame, rng: np.random.Generator) -> pd.Series:
        texts = pd.unique(t[["text_a", "text_b"]].to_numpy().ravel())
        pull = pd.Series(size * rng.standard_normal(len(texts)), texts)
        return rule(t, rng) + t.text_a.map(pull) - t.text_b.map(pull)

    return quirky


def digit_rule(margin: Callable[[int, int], float]) -> Rule:
    """`margin(place, gap)` of the first digit that differs. The place is -1 if the lengths do."""

    def of_pair(a: float, b: float) -> float:
        x, y = f"{a:g}", f"{b:g}"
        if len(x.split(".")[0]) != len(y.split(".")[0]):
            return margin(-1, 9)
        place, (p, q) = next(
            (i, pair)
            for i, pair in enumerate(zip(x + "00", y + "00", strict=False))
            if len({*pair}) > 1
        )
        return margin(place, abs(int(p) - int(q)))

    return lambda t, rng: sign(t) * list(map(of_pair, t.value_a, t.value_b))


def by_kind(t: pd.DataFrame, rng: np.random.Generator) -> pd.Series:
    """Mammals are heavier than birds, and birds than insects. It knows nothing else."""
    rank = {"insect": 0, "amphibian": 1, "bird": 2, "fish": 3, "mammal": 4, "reptile": 4}
    return 1.5 * (t.covariate_kind_a.map(rank) - t.covariate_kind_b.map(rank))


def saturating(x: pd.Series) -> pd.Series:
    return 3 * np.tanh(x / 2)


WEBER, DIFFERENCE, NEITHER = ("yes", "yes"), ("no", "no"), ("not yes", "not yes")
NUMBERS, QUICK, FULL = "paper numerical", "quick numerical", "full numerical"
PERSON = "standards numerical"
OBSERVERS = {
    "ratio": Observer(NUMBERS, lambda t, r: 4 * log_ratio(t), WEBER, 1),
    "ratio, quick design": Observer(QUICK, power(1), WEBER, 1, 0.7),
    "ratio, never wrong": Observer(QUICK, lambda t, r: 8 * log_ratio(t), WEBER, 1, 0.05),
    "ratio, always says A": Observer(QUICK, power(1, 2, bias=4), WEBER, 1, 0.2),
    "ratio, saturating": Observer(QUICK, power(1, 8, saturating), WEBER, 1, 0.5),
    "ratio, numbers have quirks": Observer(FULL, with_quirks(power(1), 0.4), WEBER, 1, 0.5),
    "ratio, with units": Observer("paper temporal", power(1), WEBER, 1),
    "ratio, crossed units": Observer("full spatial", power(1), WEBER, 1),
    "ratio, animals": Observer("items animals", lambda t, r: log_ratio(t), WEBER, 1),
    "ratio, choices only": Observer(NUMBERS, power(1), WEBER, 1, choices_only=True),
    "ratio, biased choices only": Observer(NUMBERS, power(1, bias=0.6), WEBER, 1, 1, True),
    "ratio, a person's 24 pairs": Observer(PERSON, power(1), ("yes", "any"), 1, choices_only=True),
    "difference, a person's 24 pairs": Observer(PERSON, power(0, 2), DIFFERENCE, 0, 1, True),
    "digits, a person's 24 pairs": Observer(
        PERSON, digit_rule(lambda place, gap: 1.5 - 0.6 * place), NEITHER, choices_only=True
    ),
    "difference": Observer(NUMBERS, power(0), DIFFERENCE, 0),
    "difference, always says A": Observer(QUICK, power(0, 0.2, bias=5), DIFFERENCE, 0, 0.05),
    "difference, saturating": Observer(QUICK, power(0, 5, saturating), DIFFERENCE, 0, 0.5),
    "difference, choices only": Observer(NUMBERS, power(0), DIFFERENCE, 0, choices_only=True),
    "square root": Observer(QUICK, power(0.5), ("any", "no"), 0.5, 0.7),
    "square root, saturating": Observer(FULL, power(0.5, 6, saturating), ("any", "no"), 0.5, 0.5),
    "k = 0.72": Observer(QUICK, power(0.72), ("any", "not yes"), 0.72, 0.7),
    "k = 1.5": Observer(QUICK, power(1.5), ("yes", "no"), 1.5, 0.7),
    "length, then the leading digit": Observer(
        NUMBERS, digit_rule(lambda place, gap: 5 * (place <= 0)), NEITHER
    ),
    "place of the first digit that differs": Observer(
        QUICK, digit_rule(lambda place, gap: 4 - 1.2 * place), NEITHER, noise=0.5
    ),
    "gap in the first digit that differs": Observer(
        FULL, digit_rule(lambda place, gap: gap / 3 ** max(place, 0)), NEITHER, noise=0.5
    ),
    "length alone": Observer(
        QUICK, lambda t, r: sign(t) + 3 * (t.text_a.str.len() - t.text_b.str.len()), NEITHER
    ),
    "ratio of the numerals as shown": Observer(
        "quick spatial", lambda t, r: 4 * np.log(shown(t.text_a) / shown(t.text_b)), NEITHER
    ),
    "the same, on the paper's durations": Observer(
        "paper temporal", lambda t, r: 4 * np.log(shown(t.text_a) / shown(t.text_b)), NEITHER
    ),
    "difference of the numerals as shown": Observer(
        "paper temporal", lambda t, r: (shown(t.text_a) - shown(t.text_b)) / 3, NEITHER
    ),
    "the kind of animal": Observer("items animals", by_kind, NEITHER),
    "surer of close pairs": Observer(
        QUICK, lambda t, r: sign(t) * (3 - 2 * abs(log_ratio(t))), NEITHER, noise=0.3
    ),
    "surer of small numbers": Observer(
        QUICK, lambda t, r: sign(t) * (8 - np.log(np.minimum(t.value_a, t.value_b))), NEITHER
    ),
    "right, and equally sure": Observer(QUICK, lambda t, r: 3 * sign(t), NEITHER, noise=0.5),
    "quirks alone": Observer(QUICK, with_quirks(lambda t, r: 0 * sign(t), 1), NEITHER),
}


def simulate(observer: Observer, seed: int) -> pd.DataFrame:
    """The two rows of the verdicts. A repeated prompt repeats its noise, as in a model."""
    table, rng = design(observer.design, seed % 10), np.random.default_rng([seed, 5])
    noise = rng.standard_normal(len(table))[pd.factorize(table["prompt"])[0]]
    odds = observer.rule(table, rng) + observer.noise * noise
    if observer.choices_only:
        odds = 20 * np.sign(odds)
    scores = {"logp_a": log_expit(odds), "logp_b": log_expit(-odds), "chance": 0.5}
    trials = wm.Trials(table.assign(**scores, option_mass=np.nan, entropy=np.nan, valid=True))
    return wm.verdicts(trials=trials).table.set_index("question").loc[list(QUESTIONS)]


def main(simulations: int) -> None:
    claims: dict[str, list[float]] = {"false yes": [], "false no": [], "power": [], "coverage": []}
    for name, observer in OBSERVERS.items():
        found, cells = [simulate(observer, seed) for seed in range(simulations)], []
        for question, truth in zip(QUESTIONS, observer.truth, strict=True):
            said = np.array([each.loc[question, "answer"] for each in found])
            yes, no = np.mean(said == "yes"), np.mean(said == "no")
            cells.append(f"{question} {yes:4.0%} yes {no:4.0%} no")
            if truth in ("no", "not yes"):
                claims["false yes"].append(yes)
            if truth == "yes":
                claims["false no"].append(no)
            if truth in ("yes", "no"):
                claims["power"].append(np.mean(said == truth))
        k = pd.DataFrame(each.loc["webers_law"] for each in found).dropna(subset="effect")
        if not np.isnan(observer.k):
            claims["coverage"].append(np.mean(k.eval(f"effect_low < {observer.k} < effect_high")))
            cells.append(f"k {k['effect'].mean():z.2f}, covered {claims['coverage'][-1]:.0%}")
        print(f"{name:38}", " | ".join(cells), flush=True)
    for claim, shares in claims.items():
        print(f"{claim}: mean {np.mean(shares):.1%}, from {min(shares):.0%} to {max(shares):.0%}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
