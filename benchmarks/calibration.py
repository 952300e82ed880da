"""How often the verdicts say yes, and their intervals cover, when the truth is planted.

python benchmarks/calibration.py [SIMULATIONS]   the tables of docs/calibration.md
python benchmarks/calibration.py noise           the planted noise beside that of real models

Each simulation draws a new design from its seed. It uses every core.
"""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform
from scipy.special import ndtri
from threadpoolctl import threadpool_limits

import weber_mi as wm
from weber_mi.analyses import planted
from weber_mi.analyses.accounts import ACCOUNTS
from weber_mi.analyses.code_questions import TWINS, code_answers
from weber_mi.analyses.effects import causal_answer
from weber_mi.analyses.fixed_step import fixed_step
from weber_mi.analyses.paper.behaviour import deviance
from weber_mi.analyses.paper.precision import gradient
from weber_mi.analyses.ratio import ratio_answer, ratio_tables
from weber_mi.analyses.rivals import score_accounts
from weber_mi.analyses.summaries import summarise
from weber_mi.analyses.trials import scored
from weber_mi.core.tabular import Shifts, Steering, Trials
from weber_mi.experiments.paper import ALPHA
from weber_mi.experiments.paper.hypotheses import H7_SHARE
from weber_mi.stats.linked import link
from weber_mi.stats.mantel import mantel, spearman
from weber_mi.stats.scaling import differences, r_squared, residuals
from weber_mi.stimuli.dense import dense_items
from weber_mi.stimuli.domain import get_domain

Row = dict[str, Any]
NUMBERS = get_domain("numerical")
WEBER_FRACTION, LAPSE = 0.25, 0.06
SLOPE = ndtri((0.75 - LAPSE / 2) / (1 - LAPSE)) / np.log1p(WEBER_FRACTION)

# Each code, its own account and, if it has one, its exponent.
CODES: dict[str, tuple[planted.PlantedCode, str | None, float | None]] = {
    "log": (planted.CODES["log"], "log", 0),
    "square root": (planted.CODES["square_root"], "power", 0.5),
    "linear": (planted.CODES["linear"], "linear", 1),
    "linear, not saturating": (planted.straight(lambda values: values), "linear", 1),
    "list position": (planted.CODES["position"], "position", None),
    "digit count": (planted.CODES["digit_count"], "digit_count", None),
    "one-hot digits": (planted.CODES["digits"], "digits", None),
    "digit circles": (planted.of_account("circles"), "circles", None),
    "helix": (planted.of_account("helix"), "helix", None),
    "noise": (planted.CODES["noise"], None, None),
}
# The evidence for the first option, from the values and from which operand is rewritten.
OBSERVERS: dict[str, Callable[..., Any]] = {
    "ratio": lambda a, b, side: SLOPE * np.log(a / b) + 0.3 + 0.4 * side,
    "difference": lambda a, b, side: (a - b) / 40,
    "difference, biased": lambda a, b, side: (a - b) / 40 + 0.8 + 0.8 * side,
    "biased": lambda a, b, side: 0.8 + 0.8 * side,
    "right but for lapses": lambda a, b, side: 99 * np.sign(a - b),
    "guessing": lambda a, b, side: 0 * a,
}
# How far the direction moves the log odds as pushed, and how far whichever way it is pushed.
# Shuffled and random directions have a quarter and a 25th of a real one's size, as in GPT-2.
SHUFFLED, RANDOM = 0.25 * np.sqrt(np.pi / 2), 0.04 * np.sqrt(np.pi / 2)
DIRECTIONS: dict[str, Callable[[np.random.Generator], tuple[float, float]]] = {
    "used": lambda rng: (1, 0),
    "inert": lambda rng: (rng.normal(0, RANDOM), 0),
    "like a shuffled one": lambda rng: (rng.normal(0, SHUFFLED), 0),
    "merely damaging": lambda rng: (0, 1),
}


def interval(name: str, estimate: wm.Estimate, truth: float | None = None) -> Row:
    """Without a `truth`, the target is the mean estimate over all the simulations."""
    return {"interval": name, "truth": truth, **estimate.columns("value")}


def codes(seed: int, names: tuple[str, ...] = tuple(CODES)) -> Iterator[Row]:
    rng, papers = np.random.default_rng(seed), wm.probes("numerical").items
    items = dense_items(NUMBERS, seed=seed).drop(columns="words")
    noise = planted.CODES["noise"]
    twins = [summarise(planted.plant(noise, items, rng, words=True)) for _ in range(TWINS)]
    for name in names:
        code, own, exponent = CODES[name]
        subject = summarise(planted.plant(code, items, rng, words=True))
        answers, few = code_answers(subject, twins), planted.plant(code, papers, rng)
        on_26, table = code_answers(summarise(few)), score_accounts(subject, ACCOUNTS)
        row = {question: each.answer == "yes" for question, each in answers.items()}
        row |= {f"{q} on 26": on_26[q].answer == "yes" for q in ("compressive", "logarithmic")}
        row["fixed step"] = fixed_step(subject, "")["fixed_step"]["falls"].item()
        row["own account"] = list(table["account"][table["winner"]]) == ([own] if own else [])
        yield {"code": name, **row, **papers_rules(few, rng)}
        if name in ("log", "digit count", "noise"):
            yield interval(f"order, {name} code", answers["learned"].effect)
        if exponent is not None:
            yield interval(f"exponent, {name} code", answers["logarithmic"].effect, exponent)


def papers_rules(data: Any, rng: np.random.Generator) -> Row:
    """H1 and H3 at one layer."""
    values, cosine = data.values, data.cosine[:1]
    log, linear = differences(np.log(values)), differences(values)
    rho, p = mantel(cosine, log, permutations=499, rng=rng)
    better = rho > spearman(cosine, linear) and r_squared(cosine, log) > r_squared(cosine, linear)
    raw = 1 / squareform(data.euclidean[0]).diagonal(1)
    falls = gradient((values[:-1] + values[1:]) / 2, raw)["p"] < ALPHA
    return {"H1": bool(better and p < ALPHA), "H3": falls}


def observers(seed: int) -> Iterator[Row]:
    """As with a model, a repeated prompt gets the same answer, and both orders share some noise."""
    rng, table = np.random.default_rng(seed), wm.comparisons("numerical", seed=seed).table
    a, b, prompt = table["value_a"], table["value_b"], pd.factorize(table["prompt"])[0]
    pair = pd.factorize(pd.Series(map(frozenset, table[["text_a", "text_b"]].to_numpy())))[0]
    side = 1.0 * (table["format_a"] != "digits") - (table["format_b"] != "digits")
    for name, evidence in OBSERVERS.items():
        own, shared, guess = rng.standard_normal((3, len(table)))
        logit = evidence(a, b, side) + (own[prompt] + np.sign(a - b) * shared[pair]) / np.sqrt(2)
        logit = np.where(rng.random(len(table))[prompt] < LAPSE, guess[prompt], logit)
        known = {"option_mass": 1.0, "entropy": 0.5, "valid": True, "chance": 0.5}
        trials = Trials(table.assign(logp_a=logit, logp_b=0.0, **known))
        tables, test = ratio_tables(trials), deviance(scored(trials.table))
        answer, h2 = (
            ratio_answer(tables["ratio"]),
            test.delta_deviance > 0 and test.deviance_p < ALPHA,
        )
        yield {"observer": name, "ratio_dependent": answer.answer == "yes", "H2": h2}
        if name in ("ratio", "difference"):
            yield interval(f"ratio's lead, {name} observer", answer.effect)
        if name == "ratio":
            yield interval("AUC", wm.Estimate.of(tables["ratio"].iloc[0], "auc"))
            for _, row in tables["formats"].iterrows():
                found = wm.Estimate.of(row, "weber_fraction")
                yield interval("each format's Weber fraction", found, WEBER_FRACTION)


def directions(seed: int, prompts: int = 50, controls: int = 10) -> Iterator[Row]:
    rng = np.random.default_rng(seed)
    levels = [range(prompts), ("down", "up"), range(-1, 2 * controls)]
    table = pd.MultiIndex.from_product(levels, names=["pair", "dose", "control"]).to_frame(False)
    number, sign = table["control"].to_numpy() + 1, np.where(table["dose"] == "up", 1, -1)
    kinds = np.repeat(["fitted", "random", "shuffled"], [1, controls, controls])
    table = table.assign(
        kind=kinds[number],
        expected=sign,
        prompt=table["pair"],
        text_a=table["pair"],
        text_b="",
        logit_before=0.0,
    )
    table = table.assign(
        domain="", task="", layer=0, direction="ridge", order=0, key="A", favours=1
    )
    for name, draw in DIRECTIONS.items():
        pushed, damage = draw(rng)
        sizes = np.r_[pushed, rng.normal(0, RANDOM, controls), rng.normal(0, SHUFFLED, controls)]
        spread = np.r_[max(abs(pushed) / 2, RANDOM), np.repeat([RANDOM, SHUFFLED], controls)]
        noise = rng.standard_normal(len(table)) * spread[number]
        steered = table.assign(logit=sign * (sizes[number] + noise) - damage * (number == 0))
        effects = wm.effects(Shifts(steered)).table
        papers = steered.query("dose == 'up' and kind != 'shuffled'").assign(dose=1.0, push=1.0)
        h7 = wm.causal(Steering(papers)).table["exceeding"].item() >= H7_SHARE
        yield {"direction": name, "causal": causal_answer(effects).answer == "yes", "H7": h7}
        if name == "used":
            yield interval("steering effect", wm.Estimate.of(effects.iloc[0], "effect"), pushed)


def simulate(seed: int) -> list[Row]:
    with threadpool_limits(1):
        return [*codes(seed), *observers(seed), *directions(seed)]


def summary(rows: list[Row]) -> dict[str, pd.DataFrame]:
    """The share of yes in each cell, and each interval's coverage where it was given."""
    found = {}
    for kind in ("code", "observer", "direction", "interval"):
        table = pd.DataFrame([row for row in rows if kind in row])
        if kind == "interval" and len(table):
            table = table.dropna(subset="value_low")
            truth = (
                table["truth"].astype(float).fillna(table.groupby(kind)["value"].transform("mean"))
            )
            table = table[[kind]].assign(
                covers=truth.between(table["value_low"], table["value_high"])
            )
        if len(table):
            found[kind] = table.groupby(kind, sort=False).mean()
    return found


def noise_of(data: Any) -> Row:
    """The log's R2, the share of the rest that outlying items make, and its dimensions."""
    whole = summarise(data.distances())
    left = residuals(whole.within, link(differences(np.log(whole.items["value"].to_numpy()))))
    matrix = squareform(left)
    means = matrix.mean(axis=0)
    sizes = np.linalg.eigvalsh(matrix - means - means[:, None] + means.mean()) ** 2
    return {
        "r2": 1 - left.var() / whole.within.var(),
        "outlying": 2 * means.var() / left.var(),
        "dimensions": sizes.sum() ** 2 / (sizes**2).sum(),
    }


def markdown(table: pd.DataFrame, style: str) -> str:
    lines = [[table.index.name or "", *table.columns], ["---"] * (1 + table.shape[1])]
    lines += [[name, *(format(x, style) for x in row)] for name, row in table.iterrows()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def main(argument: str = "400") -> None:
    if argument == "noise":
        probes = wm.probes("numerical", dense=True)
        found = {name: noise_of(wm.load(name).capture(probes)) for name in ("gpt2", "smollm2")}
        items, rng = dense_items(NUMBERS), np.random.default_rng(0)
        draws = [noise_of(planted.plant(planted.CODES["log"], items, rng)) for _ in range(20)]
        print(markdown(pd.DataFrame(found | {"planted": pd.DataFrame(draws).mean()}).T, ".2f"))
        return
    with ProcessPoolExecutor(os.cpu_count()) as pool:
        rows = [row for each in pool.map(simulate, range(int(argument))) for row in each]
    print(*(markdown(table, ".1%") for table in summary(rows).values()), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:2])
