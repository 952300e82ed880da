"""How often the verdicts on the code are right, and their intervals cover, under planted truths.

python benchmarks/calibration_code.py [SIMULATIONS] [full|quick|listed]   docs/calibration.md
python benchmarks/calibration_code.py [SIMULATIONS] real   among GPT-2's own residuals
python benchmarks/calibration_code.py paper    how often the paper's H1 passes
python benchmarks/calibration_code.py noise    the planted noise beside that of GPT-2

Each simulation draws a new design from its seed.
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata

import weber_mi as wm
from weber_mi.experiments.paper.geometry import h1_layers
from weber_mi.experiments.scale import design as planted
from weber_mi.experiments.scale.accounts import annotated
from weber_mi.experiments.scale.design import Features, States, noisy_states, standardised
from weber_mi.experiments.scale.fits import Design, Representation, by_metric
from weber_mi.experiments.scale.questions import CODE_QUESTIONS, TWINS, code_answers

Row = dict[str, Any]
Rng = np.random.Generator
Model = Callable[[pd.DataFrame, Rng], list[States]]
"""From the items in digits to each layer's states: those of the digits, and perhaps the words'."""


class Truth(NamedTuple):
    """`right` has a letter for each of `CODE_QUESTIONS`.

    It is y, n, p (true in part, so that a no is wrong), q (so that a yes is wrong too) or - (either
    may be right).
    """

    right: str
    model: Model
    exponent: float | None = None
    domain: str = "numerical"


def of(*codes: planted.PlantedCode, size: float = 1) -> Model:
    """A model with these codes side by side, each with an SD of `size`."""

    def model(items: pd.DataFrame, rng: Rng) -> list[States]:
        features = np.hstack([standardised(code(items)) for code in codes])
        return [noisy_states(size * features, rng)] * 2

    return model


def line(scale: Callable[[np.ndarray], np.ndarray], column: str = "value") -> planted.PlantedCode:
    return lambda items: scale(items[column].to_numpy(float))[:, None]


def tuned(items: pd.DataFrame) -> Features:
    logs = standardised(LOG(items))
    return np.exp(-((logs - np.linspace(-5, 4, 30)) ** 2) / 2)


def unit(items: pd.DataFrame) -> Features:
    return pd.get_dummies(items["unit"]).to_numpy(float)


def from_zero(code: planted.PlantedCode, reach: float) -> Model:
    """A line that starts at the mean state and is `reach` times as long, so cosine bends it."""

    def model(items: pd.DataFrame, rng: Rng) -> list[States]:
        along = code(items) - code(items).min()
        return [noisy_states(along / along.max() * reach * planted.MEAN_LENGTH, rng)] * 2

    return model


def with_massive(code: planted.PlantedCode) -> Model:
    """Three more dimensions, far from zero, that vary five times as much as the code does."""

    def model(items: pd.DataFrame, rng: Rng) -> list[States]:
        return [np.c_[of(code)(items, rng)[0], rng.normal(30, 5, (len(items), 3))]] * 2

    return model


def by_layer(*codes: planted.PlantedCode) -> Model:
    return lambda items, rng: [of(code)(items, rng)[0] for code in codes]


def in_words(strength: float, *, shared: bool = True) -> Model:
    """A log code in digits, and in words on the same axis or on another."""

    def model(items: pd.DataFrame, rng: Rng) -> list[States]:
        digits = standardised(LOG(items)) * [1, 0]
        words = strength * (digits if shared else digits[:, ::-1])
        return [noisy_states(np.r_[digits, words], rng)] * 2

    return model


def beside_numeral(strength: float) -> Model:
    """A log code that converts units, and on another axis one of the numeral, of that SD."""

    def model(items: pd.DataFrame, rng: Rng) -> list[States]:
        features = np.c_[standardised(LOG(items)), strength * standardised(NUMERAL(items))]
        return [noisy_states(features, rng)] * 2

    return model


def places(items: pd.DataFrame) -> Features:
    """Each digit's size on an axis of its place. Nothing combines them."""
    return items["value"].to_numpy()[:, None] // [1, 10, 100] % 10


def mantissa(values: np.ndarray) -> np.ndarray:
    return values / 10 ** np.floor(np.log10(values))


def one_axis(items: pd.DataFrame) -> Features:
    """A linear code to which frequency adds, along the same direction."""
    return standardised(LINEAR(items)) - 0.5 * standardised(FREQUENCY(items))


def from_the_left(size: Callable[[np.ndarray], np.ndarray]) -> planted.PlantedCode:
    """A number's length, and the size of its first and second digits, each on an axis."""
    return lambda items: np.c_[items["digit_count"], size(items[["leading", "second"]]) * [1, 0.4]]


def short_km(items: pd.DataFrame) -> Features:
    """The log of a distance, in which a km is 200 metres."""
    return np.log(items[["value"]].to_numpy() / np.where(items[["unit"]] == "km", 5, 1))


@cache
def gpt2() -> tuple[list[States], pd.DataFrame]:
    """For 1-999: GPT-2's residuals at two layers, in units of its code's SD, and its frequencies.

    A residual is what smooth functions of magnitude leave, plus the mean state. The column `usage`
    is the frequency in other sentences than those of `lm.frequency`.
    """
    lm, numbers = wm.load("gpt2"), range(1, 1000)
    carriers = ["The number {x} is a quantity.", "They counted {x} in all."]
    probes = wm.probes(wm.Domain(name="all", items={str(n): n for n in numbers}, carriers=carriers))
    captured, logs = lm.capture(probes, layers=[6, 9]), np.log(numbers)
    curves = np.linalg.qr(np.vander(logs - logs.mean(), 9, increasing=True))[0][:, 1:]
    codes = [curves @ (curves.T @ captured.centroids(layer)) for layer in (6, 9)]
    # A design's numbers are spread evenly on a log scale, and so vary more than 1-999 do.
    drawn = wm.probes("numerical", dense=True).in_digits().items["value"].astype(int) - 1
    layers = [
        (captured.centroids(layer) - code) / np.sqrt(code[drawn].var(axis=0).sum())
        for layer, code in zip((6, 9), codes, strict=True)
    ]
    others = ["I counted", "It comes to", "At least", "We sold", "The figure is"]
    usage = lm.score(others, [f" {n}." for n in numbers]).mean(axis=0)
    return layers, lm.frequency(probes).assign(usage=usage)


def among_residuals(code: planted.PlantedCode) -> Model:
    """The code, as strong as GPT-2's own, with the residual of a random number for each item."""

    def model(items: pd.DataFrame, rng: Rng) -> list[States]:
        features = standardised(code(items))
        dealt = rng.permutation(999)[: len(features)]
        axes = np.linalg.qr(rng.standard_normal((768, features.shape[1])))[0]
        return [features @ axes.T + layer[dealt] for layer in gpt2()[0]]

    return model


def beside_usage(code: planted.PlantedCode, size: float = 1) -> planted.PlantedCode:
    return lambda items: np.c_[size * standardised(code(items)), standardised(USAGE(items))]


def words_share_usage(items: pd.DataFrame) -> Features:
    """Digits and words have a log each, on axes of their own, and share the axis of frequency."""
    digits = beside_usage(LOG)(items) @ np.eye(2, 3)
    return np.r_[digits, digits[:, ::-1]]


LOG, LINEAR, NONE = line(np.log), line(np.asarray), planted.CODES["noise"]
FREQUENCY, USAGE = line(np.asarray, "frequency"), line(np.asarray, "usage")
NUMERAL = line(lambda numerals: np.log(numerals) - 4, "numeral")
spatial, temporal = partial(Truth, domain="spatial"), partial(Truth, domain="temporal")
TRUTHS = {
    "log": Truth("yyy--", of(LOG), 0),
    "log, saturating": Truth("yyy--", of(planted.CODES["log"]), 0),
    "log, as tuning curves": Truth("yyy--", of(tuned), 0),
    "log, half as strong": Truth("yyy--", of(LOG, size=0.5), 0),
    "log, a third as strong": Truth("yy---", of(LOG, size=0.33), 0),
    "log, twice the mean's length": Truth("yy---", from_zero(LOG, 2), 0),
    "log and frequency": Truth("yyy--", of(LOG, FREQUENCY, size=0.7), 0),
    "log and a helix's circles": Truth("yyy--", of(LOG, planted.of_account("circles")), 0),
    "log, with massive dimensions": Truth("yyy--", with_massive(LOG), 0),
    "log in early layers only": Truth("yyy--", by_layer(LOG, LOG, NONE, NONE, NONE), 0),
    "power 0.3": Truth("yyn--", of(line(lambda v: v**0.3)), 0.3),
    "square root": Truth("yyn--", of(line(np.sqrt)), 0.5),
    "power -0.5": Truth("yyn--", of(line(lambda v: v**-0.5))),
    "two segments": Truth("yyn--", of(line(lambda v: np.interp(v, [1, 100, 999], [0, 2, 3])))),
    "n / (n + 50)": Truth("yyn--", of(line(lambda v: v / (v + 50)))),
    "1 - exp(-n / 150)": Truth("yyn--", of(line(lambda v: -np.expm1(-v / 150)))),
    "log(n + 20)": Truth("yyn--", of(line(lambda v: np.log(v + 20)))),
    "log and linear, by layer": Truth("yyn--", by_layer(LOG, LOG, LOG, LINEAR, LINEAR)),
    "linear": Truth("ynn--", of(LINEAR), 1),
    "linear, saturating": Truth("ynn--", of(planted.CODES["linear"]), 1),
    "linear, twice the mean's length": Truth("ynn--", from_zero(LINEAR, 2), 1),
    "linear, with massive dimensions": Truth("ynn--", with_massive(LINEAR), 1),
    "linear and frequency": Truth("ynn--", of(LINEAR, FREQUENCY), 1),
    "linear and frequency, on one axis": Truth("ynn--", of(one_axis)),
    "linear and digit count": Truth("ynn--", of(LINEAR, planted.CODES["digit_count"]), 1),
    "helix": Truth("ynn--", of(planted.of_account("helix")), 1),
    "rank": Truth("ynn--", of(line(rankdata))),
    "square": Truth("ynn--", of(line(np.square))),
    "a sigmoid at 500": Truth("ynn--", of(line(lambda v: np.tanh(v / 200 - 2.5)))),
    "each digit's size": Truth("-nn--", of(places)),
    "digit count and mantissa": Truth("--n--", of(planted.CODES["digit_count"], line(mantissa))),
    "digits from the left": Truth("-nn--", of(from_the_left(np.log1p))),
    "digits from the left, linear": Truth("-nn--", of(from_the_left(lambda digits: digits / 5))),
    "frequency, not logged": Truth("nnn--", of(line(lambda f: np.exp(f / 2), "frequency"))),
    "frequency's rank": Truth("nnn--", of(line(rankdata, "frequency"))),
    "frequency, strong": Truth("nnn--", of(FREQUENCY, size=3)),
    "frequency": Truth("nnn--", of(FREQUENCY)),
    "digit count": Truth("nnn--", of(planted.CODES["digit_count"])),
    "one-hot digits": Truth("nnn--", of(planted.CODES["digits"])),
    "leading digit": Truth("nnn--", of(line(np.asarray, "leading"))),
    "noise": Truth("nnn--", of(NONE)),
    "log, in words too": Truth("yyy-y", in_words(1)),
    "log, half as strong in words": Truth("yyy-y", in_words(0.5)),
    "log, on another axis in words": Truth("yyy-n", in_words(1, shared=False)),
    "log, none in words": Truth("yyy-n", in_words(0)),
    "distances: log": spatial("yyyy-", of(LOG), 0),
    "distances: unit and log numeral": spatial("yyyn-", of(unit, line(np.log, "numeral")), 0),
    "distances: unit and linear numeral": spatial("ynnn-", of(unit, line(abs, "numeral")), 1),
    "distances: log, and log numeral": spatial("yyyp-", beside_numeral(1), 0),
    "distances: a km is 200 metres": spatial("yyyq-", of(short_km), 0),
    "distances: square root": spatial("yyn--", of(line(np.sqrt)), 0.5),
    "distances: an axis for each unit": spatial("yyyn-", of(lambda i: unit(i) * NUMERAL(i))),
    "distances: linear": spatial("ynn--", of(LINEAR), 1),
    "distances: unit": spatial("nnnn-", of(unit)),
    "durations: log": temporal("yyyy-", of(LOG), 0),
    "durations: log and unit": temporal("yyyy-", of(LOG, unit), 0),
    "durations: log, and half a log numeral": temporal("yyyp-", beside_numeral(0.5), 0),
    "durations: log numeral": temporal("yyyn-", of(line(np.log, "numeral")), 0),
    "durations: unit and linear numeral": temporal("ynnn-", of(unit, line(abs, "numeral")), 1),
}
REAL = {
    "the log": Truth("yyy--", among_residuals(LOG), 0),
    "the log, beside frequency": Truth("yyy--", among_residuals(beside_usage(LOG)), 0),
    "the square root": Truth("yyn--", among_residuals(line(np.sqrt)), 0.5),
    "a line": Truth("ynn--", among_residuals(LINEAR), 1),
    "a line, beside frequency": Truth("ynn--", among_residuals(beside_usage(LINEAR)), 1),
    "half a line, beside frequency": Truth("-nn--", among_residuals(beside_usage(LINEAR, 0.5)), 1),
    "frequency alone": Truth("nnn--", among_residuals(USAGE)),
    "length and first digits": Truth("-nn--", among_residuals(from_the_left(np.log1p))),
    "words share only frequency": Truth("yy--n", among_residuals(words_share_usage)),
    "a km is 1000 metres": spatial("yyyy-", among_residuals(LOG), 0),
    "a km is 200 metres": spatial("yyyq-", among_residuals(short_km), 0),
}
"""The control for frequency is the product's own estimate here, and so has its error."""


def drawn_items(domain: str, design: str, rng: Rng, seed: int) -> pd.DataFrame:
    """A design, with a frequency that falls with the log and is high for round numbers."""
    dense = design != "listed"
    items = annotated(wm.probes(domain, dense=dense, quick=design == "quick", seed=seed).items)
    if design == "real":
        known = gpt2()[1].drop(columns="text") if domain == "numerical" else items[["value"]]
        return items.drop(columns="frequency").merge(known.drop_duplicates("value"), "left")
    numerals = items.groupby("value")["numeral"].transform("first")
    round_number = (numerals % 5 == 0) * 1.0 + (numerals % 10 == 0) + (numerals % 100 == 0)
    noise = rng.normal(0, 0.4, len(items))
    return items.assign(frequency=round_number - 1.3 * np.log(numerals) + noise)


def simulate(seed: int, design: str = "full") -> Iterator[Row]:
    """One draw of each truth. The twins are noise, so the controls alone must reject spelling."""
    rng = np.random.default_rng(seed)
    truths = REAL if design == "real" else TRUTHS
    for domain in dict.fromkeys(each.domain for each in truths.values()):
        items = drawn_items(domain, design, rng, seed)
        digits = items[items["format"] == "digits"] if "format" in items else items
        shared = Design(digits)
        blanks = [by_metric(planted.plant(NONE, digits, rng)) for _ in range(TWINS)]
        for name, truth in truths.items():
            layers = truth.model(digits, rng) if truth.domain == domain else []
            if not layers or len(layers[0]) > len(items):
                continue
            comparison = Representation(
                planted.as_distances(layers, items[: len(layers[0])]), shared
            )
            answers = code_answers(comparison, [each[:, [0] * len(layers)] for each in blanks])
            row: Row = {"truth": name} | {q: each.answer for q, each in answers.items()}
            if truth.exponent is not None and np.isfinite(answers["logarithmic"].effect.value):
                exponent = answers["logarithmic"].effect
                row["covers"] = float(exponent.low <= truth.exponent <= exponent.high)
            yield row


def rates(rows: list[Row]) -> pd.DataFrame:
    """A row for each truth and question: what is `right`, and the shares of `yes` and of `no`."""
    return pd.DataFrame(
        {"truth": name, "question": question, "right": right}
        | {answer: (part[question] == answer).mean() for answer in ("yes", "no")}
        for name, part in pd.DataFrame(rows).groupby("truth", sort=False)
        for question, right in zip(CODE_QUESTIONS, (TRUTHS | REAL)[str(name)].right, strict=True)
        if right != "-"
    )


def markdown(table: pd.DataFrame) -> str:
    lines = [[table.index.name or "", *table.columns], ["---"] * (1 + table.shape[1])]
    lines += [[name, *row] for name, row in table.astype(object).fillna("").iterrows()]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) + "\n"


def study(simulations: int, design: str) -> None:
    """Print the percentages of yes and of no, with the right one in bold."""
    rows = [row for seed in range(simulations) for row in simulate(seed, design)]
    table, covers = rates(rows), pd.DataFrame(rows).groupby("truth", sort=False)["covers"].mean()
    forms = {"y": "**{:.0f}** / {:.0f}", "n": "{:.0f} / **{:.0f}**"}
    forms |= dict.fromkeys("pq", "{:.0f} / {:.0f}")
    table["cell"] = [forms[r.right].format(100 * r.yes, 100 * r.no) for r in table.itertuples()]
    wide = table.pivot_table("cell", "truth", "question", "first", sort=False)
    wide = wide.reindex(columns=CODE_QUESTIONS)
    print(markdown(wide.assign(covers=covers.dropna().map("{:.0%}".format))))
    kinds = {
        "power": ("y", "yes"),
        "false yes": ("nq", "yes"),
        "false no": ("ypq", "no"),
        "right no": ("n", "no"),
    }
    overall = {
        name: table[table["right"].isin([*right])].groupby("question")[answer].apply(spread)
        for name, (right, answer) in kinds.items()
    }
    print(markdown(pd.DataFrame(overall).reindex(CODE_QUESTIONS)))
    print("coverage:", spread(covers.dropna()))


def spread(shares: pd.Series) -> str:
    """The mean percentage over the truths, with the least and the most."""
    return f"{shares.mean():.1%} ({100 * shares.min():.0f}-{100 * shares.max():.0f})"


def papers_h1(simulations: int = 100) -> pd.DataFrame:
    """How often H1's rule passes at one layer, on the paper's 26 numbers."""
    names = ("log", "square root", "linear", "rank", "digit count", "frequency", "noise")
    passes = []
    for seed in range(simulations):
        rng = np.random.default_rng(seed)
        items = drawn_items("numerical", "listed", rng, seed)
        for name in names:
            data = planted.as_distances(TRUTHS[name].model(items, rng), items)
            table = wm.geometry(data, rivals={}, permutations=199, seed=seed).table
            passing = h1_layers(table).loc[("planted", "cosine"), "passing"]
            passes.append({"truth": name, "H1 passes": passing > 0})
    return pd.DataFrame(passes).groupby("truth", sort=False).mean().map("{:.0%}".format)


def noise_of(data: wm.Distances) -> Row:
    """The judged layers' cosine distances, and how much of them the log explains."""
    comparison = Representation(data)
    low, high = np.quantile(comparison.distances.cosine[comparison.rows].mean(axis=1), [0, 1])
    explained = comparison.fits["cosine"].explained("log").value
    return {"mean cosine distance": f"{low:.2f}-{high:.2f}", "log's partial R²": f"{explained:.2f}"}


def main(argument: str = "40", design: str = "full") -> None:
    if argument == "noise":
        probes = wm.probes("numerical", dense=True).in_digits()
        log = planted.plant(LOG, probes.items, np.random.default_rng(0))
        found = {"GPT-2": wm.load("gpt2").capture(probes).distances(), "a planted log": log}
        print(markdown(pd.DataFrame({name: noise_of(each) for name, each in found.items()}).T))
    elif argument == "paper":
        print(markdown(papers_h1()))
    else:
        study(int(argument), design)


if __name__ == "__main__":
    main(*sys.argv[1:3])
