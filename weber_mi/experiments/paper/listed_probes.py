"""The released path to `experiments.shared.listed_probes`, which users' experiments import."""

from weber_mi.experiments.shared.listed_probes import EXPERIMENT as EXPERIMENT
from weber_mi.experiments.shared.listed_probes import probed_domains as probed_domains
