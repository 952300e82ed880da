"""Codes and observers whose truth is known."""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

import weber_mi as wm
from weber_mi.core.tabular import Trials


def activations(code, domain="numerical", noise=0.02, blocks=4, width=48, seed=0):
    """`code(values)` along one axis, far from the origin so that cosine distance sees it too."""
    probes = wm.probes(domain) if isinstance(domain, str) else domain
    rng = np.random.default_rng(seed)
    line = code(probes.items.value.to_numpy())
    states = noise * rng.standard_normal(
        (blocks + 1, len(line), probes.table.carrier.nunique(), width)
    )
    states[..., 0] += ((line - line.mean()) / line.std())[:, None]
    states[..., 1] += 20
    read = probes.table.assign(token=probes.table.text, position=1, n_tokens=1)
    return wm.Activations(states, probes.items, read, probes.domain, "planted")


def observer(evidence, task=None, seed=0):
    """Says A with probability Phi(evidence(a, b)), independently on each trial."""
    table = (task or wm.comparisons("numerical")).table
    noise = np.random.default_rng(seed).standard_normal(len(table))
    return answering(table, evidence(table.value_a, table.value_b) + noise)


def answering(table, evidence):
    p = np.clip(ndtr(np.asarray(evidence, float)), 1e-9, 1 - 1e-9)
    logp = {"logp_a": np.log(p), "logp_b": np.log(1 - p)}
    return Trials(
        pd.DataFrame(table).assign(**logp, option_mass=1.0, entropy=0.5, valid=True, chance=0.5)
    )


def weber(fraction, bias=0.0):
    """75% correct at a ratio of 1 + fraction."""
    return lambda a, b: ndtri(0.75) * np.log(a / b) / np.log1p(fraction) + bias
