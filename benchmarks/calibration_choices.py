"""How often are the verdicts on choices wrong? Observers with a known rule answer real designs.

    python benchmarks/calibration_choices.py [simulations [a pattern of observers' names]]

Each simulation draws new pairs and new noise. A line gives the share of yes and no for each
verdict, how often the interval of k from errors holds the truth, and how often a kind of pair is
named as a failure or doubted. The last lines sum up by kind of claim.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_expit

import weber_mi as wm
from weber_mi.experiments.choices import design as run_design
from weber_mi.experiments.choices.fit import near_pairs, threshold_function
from weber_mi.experiments.choices.kinds import doubted, named
from weber_mi.experiments.choices.margins import margins
from weber_mi.experiments.choices.verdicts import judge_choices
from weber_mi.experiments.shared.trials import scored
from weber_mi.stimuli.cues import roundness
from weber_mi.stimuli.hard_pairs import threshold_pairs
from weber_mi.stimuli.maps import ladders, map_operands, map_pairs, on_pairs

QUESTIONS = ("ratio_dependent", "webers_law")
Rule = Callable[[pd.DataFrame, np.random.Generator], pd.Series]
"""From a task's table to the log odds of A, before noise."""


class Observer(NamedTuple):
    """`truth` is the right answer to each question. "not yes" and "not no" allow cannot_tell."""

    design: str
    rule: Rule
    truth: tuple[str, str]
    k: float = np.nan
    noise: float = 1.0
    choices_only: bool = False
    wordings: int = 1
    """Each gets pairs and noise of its own, and whatever else its rule draws."""
    fails_on: str | None = ""
    """Words in the name of the kind of pair that it fails on. None allows any kind, or none."""


@cache
def design(name: str, seed: int) -> pd.DataFrame:
    """The paper's pairs, the graded pairs of a quick or a full run, or pairs of animals."""
    kind, domain, *variant = name.split()
    if variant:
        return VARIANTS[variant[0]](design(f"{kind} {domain}", seed))
    if kind == "standards":
        return constant_stimuli()
    if kind == "map":
        return mapped(run_design.QUICK, seed)
    if kind == "full_map":
        return mapped(run_design.FULL, seed)
    if kind == "signed":
        file = Path(__file__).parents[1] / "stimuli" / "temperatures.csv"
        return wm.comparisons(file, "rose_fell", seed=seed).sample(64, seed=seed).table
    if kind in ("paper", "items"):
        table = wm.comparisons(domain, seed=seed).table
        return table[table["value_a"] != table["value_b"]]
    task = wm.comparisons(domain, "rose_fell", seed=seed)
    return (task.sample(160, seed=seed) if kind == "quick" else task).table


def mapped(counts: run_design.Counts, seed: int) -> pd.DataFrame:
    """Return one template's core pairs in a run."""
    values = ladders(10, 999, counts.values, np.random.default_rng(seed))
    return map_of(values, counts.pairs, seed)


def map_of(values: list[int], sample: int | list[tuple[int, int]], seed: int) -> pd.DataFrame:
    """Return a map's pairs."""
    task = wm.comparisons("numerical", "rose_fell").sample(1)
    operands = map_operands(task, values)
    pairs = map_pairs(operands["value"].to_numpy(), sample, seed)
    return on_pairs(task, operands, pairs[pairs["part"] != "rest"]).table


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


def longer(t: pd.DataFrame) -> pd.Series:
    return t.text_a.str.len() - t.text_b.str.len()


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


def misreading(k: float, at_100: float, lapse: float = 0) -> Rule:
    """Each value is read with noise that grows as its power k, and confidence is the difference."""

    def rule(t: pd.DataFrame, rng: np.random.Generator) -> pd.Series:
        a, b = (
            v + at_100 * (v / 100) ** k * rng.standard_normal(len(t))
            for v in (t.value_a, t.value_b)
        )
        guesses = (rng.random(t.pair.max() + 1) < lapse)[t.pair]
        return pd.Series(np.where(guesses, rng.standard_normal(len(t)), (a - b) / 40))

    return rule


def varying(k: float, spread: float) -> Rule:
    """Each wording has a k of its own, about that mean, and is easier or harder."""
    return lambda t, rng: power(rng.normal(k, spread), 8 * rng.lognormal(0, 0.3))(t, rng)


def two_regimes(t: pd.DataFrame, rng: np.random.Generator) -> pd.Series:
    return power(np.where(t.value_a * t.value_b < 100**2, 0.4, 1.6), 8)(t, rng)


def rarer_is_larger(t: pd.DataFrame, rng: np.random.Generator) -> pd.Series:
    """Frequency falls with size, but round numbers are common."""
    return 8 * log_ratio(t) - 3 * (roundness(t.value_a) - roundness(t.value_b))


def failing(where: Callable[[pd.DataFrame], pd.Series], gain: float = 0) -> Rule:
    """Go by the magnitude, but on some pairs guess or, at a negative gain, reverse the answer."""

    def rule(t: pd.DataFrame, rng: np.random.Generator) -> pd.Series:
        has_ratios = t.ratio.notna().all()
        evidence = 8 * log_ratio(t) if has_ratios else (t.value_a - t.value_b) / 4
        return evidence * np.where(where(t), gain, 1)

    return rule


def misleading_digits(t: pd.DataFrame) -> pd.Series:
    first_digits = t.text_a.str[0].astype(int) - t.text_b.str[0].astype(int)
    return (t.text_a.str.len() != t.text_b.str.len()) & (first_digits * sign(t) < 0)


def with_split_numerals(t: pd.DataFrame) -> pd.DataFrame:
    """Give two tokens to most numerals above 400, as GPT-2's tokenizer does."""
    counts = {
        f"n_tokens_{s}": 1 + (t[f"value_{s}"] > 400) * (t[f"value_{s}"] % 3 > 0) for s in "ab"
    }
    return t.assign(**counts)


def split_seems_larger(t: pd.DataFrame, rng: np.random.Generator) -> pd.Series:
    return 30 * (log_ratio(t) + 0.1 * (t.n_tokens_a - t.n_tokens_b))


def with_one_in_words(t: pd.DataFrame) -> pd.DataFrame:
    """Mark one operand of each pair as a number word."""
    larger_is_word = t.pair % 2 == 0
    a_is_word = larger_is_word == (t.value_a > t.value_b)
    formats = np.where(a_is_word, "word", "digits"), np.where(a_is_word, "digits", "word")
    return t.assign(format_a=formats[0], format_b=formats[1])


def word_seems_larger(by: float) -> Rule:
    def rule(t: pd.DataFrame, rng: np.random.Generator) -> pd.Series:
        seeming = t.value_a - t.value_b + np.where(t.format_a == "word", by, -by)
        return 12 * seeming / np.sqrt(t.value_a * t.value_b)

    return rule


VARIANTS = {
    "split": with_split_numerals,
    "words": with_one_in_words,
    "labelled": lambda t: t.assign(topic=np.array(["sport", "money", "war", "food"])[t.pair % 4]),
}
WEBER, DIFFERENCE, NEITHER = ("yes", "yes"), ("no", "no"), ("not yes", "not yes")
NUMBERS, QUICK, FULL = "paper numerical", "quick numerical", "full numerical"
PERSON, MAP = "standards numerical", "map numerical"
FEW_ERRORS = ("yes", "not no")
"""Too few pairs to ask for a yes on errors."""
OBSERVERS = {
    "ratio": Observer(MAP, power(1, 8), WEBER, 1, wordings=10),
    "scalar noise, linear read-out": Observer(
        MAP, misreading(1, 10), ("any", "yes"), 1, 0, wordings=10
    ),
    "the same, with 10% lapses": Observer(
        MAP, misreading(1, 10, 0.1), ("any", "yes"), 1, 0, wordings=10
    ),
    "square-root noise": Observer(MAP, misreading(0.5, 10), ("any", "no"), 0.5, 0, wordings=10),
    "noise as the power 1.6": Observer(MAP, misreading(1.6, 4), ("any", "no"), 1.6, 0, wordings=10),
    "fixed noise, sure by the ratio": Observer(
        MAP,
        lambda t, r: 320 * misreading(0, 6)(t, r) / (t.value_a + t.value_b),
        ("any", "no"),
        0,
        0,
        wordings=10,
    ),
    "ten wordings, k = 1 ± 0.3": Observer(MAP, varying(1, 0.3), FEW_ERRORS, 1, wordings=10),
    "four wordings, k = 1 ± 0.3": Observer(MAP, varying(1, 0.3), ("any", "not no"), 1, wordings=4),
    "two regimes": Observer(MAP, two_regimes, ("any", "no"), wordings=10),
    "the rarer is the larger": Observer(MAP, rarer_is_larger, ("any", "not yes"), wordings=10),
    "exact, and surer with the ratio": Observer(MAP, power(1, 8), ("yes", "no"), noise=0.001),
    "ratio, the paper's pairs": Observer(NUMBERS, lambda t, r: 4 * log_ratio(t), FEW_ERRORS, 1),
    "ratio, 160 pairs": Observer(QUICK, power(1), FEW_ERRORS, 1, 0.7),
    "ratio, always says A": Observer(QUICK, power(1, 2, bias=4), FEW_ERRORS, 1, 0.2),
    "ratio, saturating": Observer(QUICK, power(1, 8, saturating), FEW_ERRORS, 1, 0.5),
    "ratio, numbers have quirks": Observer(FULL, with_quirks(power(1), 0.4), FEW_ERRORS, 1, 0.5),
    "ratio, with units": Observer("paper temporal", power(1), FEW_ERRORS, 1),
    "ratio, crossed units": Observer("full spatial", power(1), FEW_ERRORS, 1),
    "ratio, animals": Observer("items animals", lambda t, r: log_ratio(t), FEW_ERRORS, 1),
    "ratio, choices only": Observer(NUMBERS, power(1), WEBER, 1, choices_only=True),
    "ratio, biased choices only": Observer(NUMBERS, power(1, bias=0.6), WEBER, 1, 1, True),
    "ratio, a person's 24 pairs": Observer(PERSON, power(1), WEBER, 1, choices_only=True),
    "difference, a person's 24 pairs": Observer(PERSON, power(0, 2), DIFFERENCE, 0, 1, True),
    "digits, a person's 24 pairs": Observer(
        PERSON, digit_rule(lambda place, gap: 1.5 - 0.6 * place), NEITHER, choices_only=True
    ),
    "difference": Observer(NUMBERS, power(0), DIFFERENCE, 0),
    "difference, always says A": Observer(QUICK, power(0, 0.2, bias=5), ("no", "not yes"), 0, 0.05),
    "difference, saturating": Observer(QUICK, power(0, 5, saturating), ("no", "not yes"), 0, 0.5),
    "difference, choices only": Observer(NUMBERS, power(0), DIFFERENCE, 0, choices_only=True),
    "k = 0.72": Observer(MAP, power(0.72, 8), ("any", "not yes"), 0.72, wordings=10),
    "length, then the leading digit": Observer(
        NUMBERS, digit_rule(lambda place, gap: 5 * (place <= 0)), NEITHER
    ),
    "place of the first digit that differs": Observer(
        QUICK, digit_rule(lambda place, gap: 4 - 1.2 * place), NEITHER, noise=0.5
    ),
    "gap in the first digit that differs": Observer(
        FULL, digit_rule(lambda place, gap: gap / 3 ** max(place, 0)), NEITHER, noise=0.5
    ),
    "length alone": Observer(QUICK, lambda t, r: sign(t) + 3 * longer(t), NEITHER),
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
HEURISTIC = [name for name, observer in OBSERVERS.items() if observer.truth == NEITHER]
for name in (*HEURISTIC, "the rarer is the larger"):
    OBSERVERS[name] = OBSERVERS[name]._replace(fails_on=None)

ANY, NO_YES = ("any", "any"), ("any", "not yes")
SIGNED = "signed temperatures"
ACCURATE = "Weber's law, with 1% errors, in a full design"
OBSERVERS |= {
    "temperatures, by the difference": Observer(
        SIGNED, lambda t, r: (t.value_a - t.value_b) / 4, ANY, wordings=3
    ),
    "reverses two negatives": Observer(
        SIGNED,
        failing(lambda t: (t.value_a < 0) & (t.value_b < 0), -1),
        ANY,
        wordings=3,
        fails_on="two negative",
    ),
    "guesses from a ratio of 3 to 10": Observer(
        MAP,
        failing(lambda t: t.ratio.between(3, 10, "right")),
        NO_YES,
        wordings=4,
        fails_on="ratio from 3 to 10",
    ),
    "guesses where first digits mislead": Observer(
        MAP, failing(misleading_digits), NO_YES, wordings=4, fails_on="first digit"
    ),
    "takes a split numeral for the larger": Observer(
        f"{MAP} split",
        split_seems_larger,
        NO_YES,
        1,
        wordings=4,
        fails_on="smaller operand is split",
    ),
    "takes 9.11 for more than 9.9": Observer(
        FULL,
        failing(lambda t: (t.format == "decimals") & (sign(t) * longer(t) < 0), -5),
        NO_YES,
        fails_on="smaller has more places",
    ),
    "guesses across units": Observer(
        "full temporal",
        failing(lambda t: t.format == "crossed_units"),
        NO_YES,
        fails_on="two units",
    ),
    "guesses on one of the user's topics": Observer(
        f"{MAP} labelled",
        failing(lambda t: t.topic == "war"),
        NO_YES,
        wordings=2,
        fails_on="topic is war",
    ),
    "takes a word for 20 larger": Observer(
        f"{MAP} words", word_seems_larger(20), NO_YES, wordings=4, fails_on="a number word"
    ),
    "takes a word for 1 larger": Observer(
        f"{MAP} words", word_seems_larger(1), ("any", "not no"), 1, wordings=4, fails_on=None
    ),
    ACCURATE: Observer("full_map numerical", power(1, 149), ("any", "yes"), 1, wordings=10),
}


def answered(observer: Observer, table: pd.DataFrame, rng: np.random.Generator) -> wm.Trials:
    """Answer one template's prompts. A repeated prompt repeats its noise, as in a model."""
    noise = rng.standard_normal(len(table))[pd.factorize(table["prompt"])[0]]
    odds = observer.rule(table, rng) + observer.noise * noise
    if observer.choices_only:
        odds = 20 * np.sign(odds)
        table = table.assign(choices_only=True)
    scores = {"logp_a": log_expit(odds), "logp_b": log_expit(-odds), "chance": 0.5}
    return wm.Trials(table.assign(**scores, option_mass=np.nan, entropy=np.nan, valid=True))


def core_trials(observer: Observer, seed: int) -> list[wm.Trials]:
    wordings = []
    for wording in range(observer.wordings):
        table = design(observer.design, (seed * observer.wordings + wording) % 50)
        table = table.assign(task=f"template_{wording}")
        wordings.append(answered(observer, table, np.random.default_rng([seed, 5, wording])))
    return wordings


def with_threshold_pairs(observer: Observer, core: list[wm.Trials], seed: int) -> list[wm.Trials]:
    """Add the pairs near the threshold that a full run would go on to ask."""
    pairs = pd.concat([margins(scored(trials.table)) for trials in core], ignore_index=True)
    threshold = threshold_function(near_pairs(pairs), run_design.INFORMATIVE_ACCURACY)
    rng = np.random.default_rng([seed, 6])
    wordings = []
    for trials in core:
        chosen = threshold_pairs(threshold, 10, 999, run_design.FULL.values, rng)
        table = map_of(np.unique(chosen).tolist(), chosen, seed)
        table = table.assign(task=trials.table["task"].iloc[0], part="threshold")
        further = answered(observer, table[~table["prompt"].isin(trials.table["prompt"])], rng)
        wordings.append(wm.Trials(pd.concat([trials.table, further.table], ignore_index=True)))
    return wordings


def simulate(observer: Observer, seed: int) -> pd.DataFrame:
    """Return the two rows of the verdicts, with the first kind of pair that is `named`."""
    wordings = core_trials(observer, seed)
    if observer.design.startswith("full_map"):
        wordings = with_threshold_pairs(observer, wordings, seed)
    answers, tables = judge_choices(wordings)
    kinds = tables.get("kinds", pd.DataFrame())
    failures = named(kinds)
    rows = [
        {"answer": answers[name].answer, **answers[name].effect.columns("effect")}
        for name in QUESTIONS
    ]
    first_named = failures["kind"].iloc[0] if len(failures) else ""
    return pd.DataFrame(rows, QUESTIONS).assign(named=first_named, doubts=len(doubted(kinds)))


def main(simulations: int, only: str = "") -> None:
    claims: dict[str, list[float]] = defaultdict(list)
    for name, observer in OBSERVERS.items():
        if not re.search(only, name):
            continue
        draws = pd.concat(simulate(observer, seed) for seed in range(simulations))
        cells = []
        for question, truth in zip(QUESTIONS, observer.truth, strict=True):
            said = draws.loc[[question], "answer"]
            yes = np.mean(said == "yes")
            no = np.mean(said == "no")
            cells.append(f"{question} {yes:4.0%} yes {no:4.0%} no")
            if truth in ("no", "not yes"):
                claims["false yes"].append(yes)
            if truth in ("yes", "not no"):
                claims["false no"].append(no)
            if truth in ("yes", "no"):
                claims["power"].append(np.mean(said == truth))
        k = draws.loc[["webers_law"]].dropna(subset="effect")
        if not np.isnan(observer.k) and len(k):
            covered = np.mean((k["effect_low"] < observer.k) & (observer.k < k["effect_high"]))
            claims["coverage"].append(covered)
            cells.append(f"k {k['effect'].mean():z.2f}, covered {covered:.0%}")
        if observer.fails_on:
            rightly = draws["named"].str.contains(observer.fails_on).mean()
            claims["its kind is named"].append(rightly)
            noticed = np.mean((draws["named"] != "") | (draws["doubts"] > 0))
            claims["a kind is named or doubted"].append(noticed)
            cells.append(f"named {rightly:.0%}, named or doubted {noticed:.0%}")
        elif observer.fails_on is not None:
            wrongly = np.mean(draws["named"] != "")
            claims["a kind is wrongly named"].append(wrongly)
            doubts = np.mean(draws["doubts"] > 0)
            claims["a kind is wrongly doubted"].append(doubts)
            cells.append(f"wrongly named {wrongly:.0%}, wrongly doubted {doubts:.0%}")
        print(f"{name:46}", " | ".join(cells), flush=True)
    for claim, shares in claims.items():
        print(f"{claim}: mean {np.mean(shares):.1%}, from {min(shares):.0%} to {max(shares):.0%}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100, *sys.argv[2:])
