"""GPT-2's year task, as docs/interventions.md reports it: python benchmarks/year_task.py"""

import pandas as pd

import weber_mi as wm
from weber_mi.experiments.selftest import PUBLISHED_HEADS, probability_difference
from weber_mi.stimuli.comparisons import Comparisons

EFFECT = ["patch", "effect", "effect_low", "effect_high"]


def curve_steering(lm: wm.LanguageModel, prompts: int = 485) -> pd.DataFrame:
    """The curve is fitted to the probes, its degree chosen on some years, and tested on others."""
    tuning, test = wm.comparisons("years").sample(prompts).split()
    activations = lm.capture(wm.probes("years"))

    def steer(task: Comparisons, degree: int, controls: int = 0) -> pd.DataFrame:
        curve = wm.fit_curve(activations, layer=3, degree=degree)
        return wm.effects(lm.shift(task, curve, "-20 years", controls=controls)).table

    degree = min((2, 4, 8, 12), key=lambda d: (steer(tuning, d)["share_of_text"] - 1).abs().mean())
    return steer(test, degree, controls=2).assign(degree=degree)


def main() -> None:
    lm, task = wm.load("gpt2"), wm.comparisons("years").sample(48)
    print(f"Probability difference: {probability_difference(lm):.3f}")
    exact, screen = (lm.patch_heads(task, screen=count).table for count in (None, 0))
    tops = [table.loc[table["effect"].abs().nlargest(10).index] for table in (exact, screen)]
    print(tops[0][EFFECT].round(2))
    print(f"The screen's top ten hold {tops[0]['patch'].isin(tops[1]['patch']).sum()} of these.")
    print(
        lm.patch(task, ["mlp*", PUBLISHED_HEADS], random_sets=5).table[EFFECT].round(2).to_string()
    )
    print(curve_steering(lm).round(2).T)


if __name__ == "__main__":
    main()
