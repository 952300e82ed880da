"""The thresholds in noise as a part of a run: their tables, verdict and methods."""

from collections.abc import Iterator

from weber_mi.core.questions import Judgement, Results, results
from weber_mi.core.tables import Tables, stack
from weber_mi.experiments.choices import design as core
from weber_mi.experiments.noise import design
from weber_mi.experiments.noise.fit import QUESTION, fit_noise
from weber_mi.experiments.noise.verdicts import WEBERS_LAW_IN_NOISE, judge_noise
from weber_mi.experiments.shared import pilot
from weber_mi.runs.experiment import Experiment
from weber_mi.runs.folder import Run


def analyse(run: Run, tables: Tables) -> Results:
    """Fit each depth. The first, which is the middle layer, gives the verdict."""
    judged = {}
    for domain in run.settings.specs:
        by_depth = [fitted for depth in design.depths(run) if (fitted := _fit(run, domain, depth))]
        if by_depth:
            middle, *others = by_depth
            further = [{name: own[name] for name in own if name != "influences"} for own in others]
            answer = judge_noise(middle["noise"].iloc[0])
            judged[domain] = Judgement({QUESTION: answer}, stack([middle, *further]))
    return results(judged)


def _fit(run: Run, domain: str, depth: design.Depth) -> Tables:
    noisy = []
    clean = []
    axes = []
    for name in run.settings.specs[domain].tasks:
        keys = [design.trials_key(domain, name, part) for part in (depth.name, "clean", "axes")]
        if keys[0] in run and keys[1] in run:
            noisy.append(run[keys[0]])
            clean.append(run[keys[1]])
            if depth.control_draws and keys[2] in run:
                axes.append(run[keys[2]])
    return fit_noise(noisy, clean, axes) if noisy else {}


def methods(run: Run, tables: Tables) -> Iterator[str]:
    row = tables["noise"].iloc[0]
    yield (
        "To measure thresholds under noise, we added Gaussian noise to the first operand's "
        f"residual stream at layer {row['layer']}. The noise had the same covariance structure as "
        f"the operands' activations, and {row['level']:.2g} times their standard deviation. We "
        "chose this level on separate noise samples, aiming at an error rate of "
        f"{design.ERRORS[0]:.0%} to {design.ERRORS[1]:.0%}. We left out numerals that have more "
        "tokens than others of their length. Both sentences of a template received the same "
        "noise sample. CIs were clustered by operand and by template."
    )


EXPERIMENT = Experiment(
    name="noise",
    stage="thresholds",
    needs=(pilot.EXPERIMENT, core.CORE, design.LEVELS),
    measure=design.measure,
    analyse=analyse,
    tables=("noise", "noise_thresholds"),
    questions=(WEBERS_LAW_IN_NOISE,),
    methods=methods,
)
