"""The probes of the controls, and of the checks that the paper planned."""

import random
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pandas as pd

from weber_mi.stimuli.domain import Domain
from weber_mi.stimuli.probes import Probes, cross
from weber_mi.stimuli.wording import in_unit, spell

_DATA = tomllib.loads((files("weber_mi.stimuli") / "controls.toml").read_text("utf-8"))
NOUNS: list[str] = _DATA["nouns"].split()
FREQUENCY_PREFIXES: list[str] = _DATA["frequency_prefixes"]


def at_final_token(probes: Probes) -> Probes:
    """The same sentences, read at their full stop."""
    length = probes.table["sentence"].str.len()
    return replace(probes, table=probes.table.assign(start=length - 1, end=length))


def as_words(domain: Domain) -> Probes:
    """The domain's probes with each number spelt out in English."""
    return _respelt(domain, [spell(int(item.value)) for item in domain.items])


def in_base_unit(domain: Domain) -> Probes:
    """The domain's probes with every magnitude in its smallest unit."""
    base = min(domain.units, key=lambda unit: unit.size)
    return _respelt(domain, [in_unit(item.value, base).text for item in domain.items])


def equivalents(domain: Domain) -> Probes:
    """Probes of equal magnitudes: those in the base unit, and then each in its other unit."""
    base, other = zip(*domain.equivalents, strict=True)
    values = [float(text.split()[0]) for text in base]
    items = pd.DataFrame({"text": base + other, "value": values * 2, "unit": ""})
    return cross(domain.name, items, domain.carriers)


def for_dtypes(domain: Domain) -> Probes:
    """The few probes on which FP16 and BF16 are compared."""
    items = domain.table()
    return cross(domain.name, items[items["value"].isin(_DATA["dtype_values"])], domain.carriers)


def shuffled(domain: Domain, seed: int) -> Probes:
    """Probes that put each magnitude in a sentence's slot for another, unrelated one."""
    items = domain.table()
    rng = random.Random(seed)
    logs = np.log(items["value"].to_numpy())
    # Slots that happened to resemble their magnitudes could not tell the two apart.
    while True:
        order = rng.sample(range(len(items)), len(items))
        if abs(np.corrcoef(logs, logs[order])[0, 1]) < 0.1 and (logs != logs[order]).all():
            break
    slots = items.iloc[order].reset_index(drop=True)
    items = items.assign(slot=slots["text"], slot_value=slots["value"])
    return cross(domain.name, items, _DATA["shuffle_carriers"])


def nouns(domain: Domain, matches: pd.DataFrame) -> Probes:
    """Probes of nouns, each with the value of the number whose frequency it matches."""
    return cross(domain.name, matches.assign(unit=""), _DATA["noun_carriers"])


def _respelt(domain: Domain, texts: Sequence[str]) -> Probes:
    return cross(domain.name, domain.table().assign(text=texts, unit=""), domain.carriers)
