"""What a run was asked to do."""

from pydantic import BaseModel, ConfigDict

from weber_mi.analyses.behaviour import RESAMPLES
from weber_mi.analyses.geometry import PERMUTATIONS
from weber_mi.core.errors import InputError, unknown
from weber_mi.stimuli.domain import DEFAULT_DOMAINS, PAPER_SEED, get_domain

DEFAULT_STAGES = ("geometry", "behaviour", "precision", "causal", "controls")
STAGES = (*DEFAULT_STAGES, "heads")


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True)

    model: str = "gpt2"
    revision: str | None = None
    device: str | None = None
    dtype: str | None = None
    quantise: int | None = None
    quick: bool = False
    untrained: bool = False
    counts: str | None = None
    """A table of corpus counts, for the frequency account of numbers."""
    stages: tuple[str, ...] = DEFAULT_STAGES
    domains: tuple[str, ...] = DEFAULT_DOMAINS
    seed: int = PAPER_SEED
    permutations: int = PERMUTATIONS
    resamples: int = RESAMPLES

    def check(self) -> None:
        """Refuse what can't work, before any time is spent."""
        for stage in self.stages:
            if stage not in STAGES:
                raise unknown("stage", stage, STAGES)
        for domain in self.domains:
            get_domain(domain)
        if self.untrained and self.quantise:
            raise InputError("An untrained model can't be quantised. Drop --quantise.")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"The seed must be between 0 and {2**31 - 1}.")
