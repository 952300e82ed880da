"""What a run measures in noise: a search for the level, the maps at that level, and controls."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from weber_mi.core.codes import Direction
from weber_mi.core.tabular import Trials
from weber_mi.experiments.choices import design as core
from weber_mi.experiments.noise.fit import pair_margins
from weber_mi.experiments.shared import pilot
from weber_mi.runs.experiment import Experiment
from weber_mi.runs.folder import Run
from weber_mi.runs.keys import Key
from weber_mi.runs.measurement import Measurement
from weber_mi.stimuli.comparisons import WORD, Comparisons, comparisons
from weber_mi.stimuli.domain import Domain
from weber_mi.stimuli.maps import FAR
from weber_mi.stimuli.probes import probes

if TYPE_CHECKING:
    from weber_mi.hooks.model import LanguageModel


class Depth(NamedTuple):
    """A layer as a share of the blocks, with its numbers of templates, draws and control draws."""

    name: str
    share: float
    templates: int
    draws: int
    control_draws: int = 0


QUICK = (Depth("middle", 1 / 2, 6, 1),)
FULL = (Depth("middle", 1 / 2, 10, 3, 2), Depth("early", 1 / 4, 6, 1), Depth("late", 2 / 3, 6, 1))
VALUES, PAIRS = 64, 450
ERRORS = (0.05, 0.1)
"""The noise should make the model err on this share of the pairs that it otherwise gets right."""
SHUFFLED_AXES = 3
_FIRST_LEVEL, _LEVELS = 0.8, (0.01, 8.0)
_MOST_TRIES = 6
_FEWEST_VALUES = 16
_CONTROLLED_TEMPLATES = 3


class Stimuli(NamedTuple):
    """One template, the range of its values, and the seed of the values and of their noise."""

    task: Comparisons
    low: int
    high: int
    seed: int

    def values(self, lm: "LanguageModel") -> list[int]:
        """Draw values evenly in ln size, without those that are split into more tokens than usual.

        GPT-2 errs on those without any noise, and each further token would get noise of its own.
        """
        rng = np.random.default_rng(self.seed)
        places = (np.arange(VALUES) + rng.random(VALUES)) / VALUES
        drawn = pd.Series(np.unique(np.floor(self.low * (self.high / self.low) ** places))).astype(
            int
        )
        tokens = drawn.map(lambda value: len(lm.tokenizer.tokenize(f"to {value}")))
        fewest = tokens.groupby(drawn.astype(str).str.len()).transform("min")
        usual = drawn[tokens == fewest]
        return list(map(int, usual if len(usual) >= _FEWEST_VALUES else drawn))

    def asked(self, lm: "LanguageModel", *, seed: int | None = None, **noise: Any) -> Trials:
        """Ask a sample of the near pairs, with the `noise` arguments of `lm.comparison_map`."""
        values = self.values(lm)
        near = [(low, high) for low, high in combinations(values, 2) if high <= FAR * low]
        chosen = np.random.default_rng(self.seed).permutation(len(near))[:PAIRS]
        pairs = [near[index] for index in chosen]
        seed = self.seed if seed is None else seed
        return lm.comparison_map(self.task, values, pairs=pairs, rest=False, seed=seed, **noise)


def without_noise(lm: "LanguageModel", stimuli: Stimuli) -> Trials:
    return stimuli.asked(lm)


def search_level(lm: "LanguageModel", stimuli: Stimuli, share: float) -> pd.DataFrame:
    """Find the level that gives the wanted errors, on draws that no result uses.

    The result has a row for each level that was tried, and `chosen` marks the nearest.
    """
    layer = int(share * lm.executor.n_blocks)
    is_right = pair_margins([stimuli.asked(lm)])["correct"] == 1
    target = np.sqrt(ERRORS[0] * ERRORS[1])
    too_weak, too_strong = _LEVELS
    level = _FIRST_LEVEL
    tried = []
    for attempt in range(1, _MOST_TRIES + 1):
        trials = stimuli.asked(lm, noise=level, layer=layer, seed=stimuli.seed + attempt)
        errors = 1 - pair_margins([trials])["correct"][is_right].mean()
        tried.append({"layer": layer, "level": level, "errors": errors})
        # Aiming inside the range leaves room for the other draws and templates to differ.
        if 1.2 * ERRORS[0] <= errors <= 0.9 * ERRORS[1]:
            break
        if errors < target:
            too_weak = level
        else:
            too_strong = level
        # Errors grow about in proportion to the level, or faster.
        proposed = level * np.clip((target / max(errors, 1e-3)) ** 0.75, 1 / 4, 3)
        level = proposed if too_weak < proposed < too_strong else np.sqrt(too_weak * too_strong)
        level = float(f"{level:.3g}")
    table = pd.DataFrame(tried)
    miss = abs(np.log(table["errors"].clip(1e-4) / target))
    return table.assign(chosen=table.index == miss.idxmin())


def in_noise(lm: "LanguageModel", stimuli: Stimuli, layer: int, level: float, draws: int) -> Trials:
    return stimuli.asked(lm, noise=level, layer=layer, draws=draws)


def along_axes(
    lm: "LanguageModel", stimuli: Stimuli, layer: int, level: float, draws: int
) -> Trials:
    """Keep the noise to the log axis, to the rest, and to shuffled axes with as much variance."""
    axis = _log_axis(lm, stimuli, layer)
    same = {"layer": layer, "draws": draws}
    on_axis = stimuli.asked(lm, noise=level, along=axis, **same).table
    on_rest = stimuli.asked(lm, noise=level, apart_from=axis, **same).table
    tables = [on_axis.assign(axis="log"), on_rest.assign(axis="rest")]
    values = stimuli.values(lm)
    for number, vector in enumerate(axis.shuffled[:SHUFFLED_AXES]):
        # A shuffled axis would otherwise inherit some of the log axis, where the variance is.
        vector = vector - (vector @ axis.vector) * axis.vector
        control = replace(axis, basis=vector[None] / np.linalg.norm(vector))
        one_pair: dict[str, Any] = {
            "pairs": [(values[0], values[1])],
            "rest": False,
            "layer": layer,
        }
        own = lm.comparison_map(stimuli.task, values, noise=0, along=control, **one_pair).table
        scale = np.sqrt(on_axis["variance_share"].iloc[0] / own["variance_share"].iloc[0])
        noise: dict[str, Any] = {"noise": float(level * scale), "seed": stimuli.seed + number + 1}
        tables.append(
            stimuli.asked(lm, along=control, layer=layer, **noise).table.assign(
                axis="shuffled", draw=number
            )
        )
    return Trials(pd.concat(tables, ignore_index=True))


def _log_axis(lm: "LanguageModel", stimuli: Stimuli, layer: int) -> Direction:
    """Fit the direction in which operand A's activation moves as its log value grows."""
    row = stimuli.task.table.iloc[0]
    opening = row["prompt"][: row["start"]].replace(WORD, row["option_b"][0].strip())
    domain = Domain(name="values", items=stimuli.values(lm), carriers=(f"{opening}{{x}}",))
    activations = lm.capture(probes(domain), layers=[layer], frequency=False)
    logs = np.log(activations.values)
    slopes = (logs - logs.mean()) @ activations.centroids(layer)
    return Direction.from_vector(slopes, activations, layer=layer, seed=stimuli.seed)


def depths(run: Run) -> tuple[Depth, ...]:
    return QUICK if run.settings.quick else FULL


def level_key(domain: str, depth: Depth) -> Key:
    return Key("scores", domain, "noise_level", depth.name)


def trials_key(domain: str, task: str, condition: str) -> Key:
    """Name a template's trials: "clean", at a depth's name, or along "axes"."""
    return Key("choices", domain, task, "noise", condition)


def templates(run: Run, domain: Domain) -> dict[str, Stimuli]:
    """Give the stimuli of each core template about plain numerals, if the model can do those."""
    if not domain.graded or not core.can_do_core(run, domain.name):
        return {}
    stimuli = {}
    names = [name for name in core.core_wordings(run, domain) if core.is_mapped(domain, name)]
    for number, name in enumerate(names[: max(depth.templates for depth in depths(run))]):
        entropy = np.random.SeedSequence([run.settings.seed, number, 1])
        task = comparisons(domain, name).sample(1)
        seed = int(entropy.generate_state(1)[0]) // 2
        stimuli[name] = Stimuli(task, domain.graded.low, domain.graded.high, seed)
    return stimuli


def measure_levels(run: Run) -> Iterator[Measurement]:
    """Search at each depth, in the first template."""
    for domain in run.settings.specs.values():
        first = list(templates(run, domain).values())[:1]
        for stimuli, depth in product(first, depths(run)):
            arguments = {"stimuli": stimuli, "share": depth.share}
            yield Measurement(level_key(domain.name, depth), search_level, arguments)


def measure(run: Run) -> Iterator[Measurement]:
    for domain in run.settings.specs.values():
        for number, (name, stimuli) in enumerate(templates(run, domain).items()):
            clean = trials_key(domain.name, name, "clean")
            yield Measurement(clean, without_noise, {"stimuli": stimuli})
            for depth in depths(run):
                if number >= depth.templates or level_key(domain.name, depth) not in run:
                    continue
                chosen = run[level_key(domain.name, depth)].table.query("chosen").iloc[0]
                noise = {
                    "stimuli": stimuli,
                    "layer": int(chosen["layer"]),
                    "level": float(chosen["level"]),
                }
                key = trials_key(domain.name, name, depth.name)
                yield Measurement(key, in_noise, noise | {"draws": depth.draws})
                if depth.control_draws and number < _CONTROLLED_TEMPLATES:
                    key = trials_key(domain.name, name, "axes")
                    yield Measurement(key, along_axes, noise | {"draws": depth.control_draws})


LEVELS = Experiment(
    name="noise_levels",
    stage="thresholds",
    needs=(pilot.EXPERIMENT, core.CORE),
    measure=measure_levels,
)
