"""What a run was asked to do."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from weber_mi.core.errors import InputError, unknown
from weber_mi.core.limits import PERMUTATIONS, RESAMPLES, require_resamples
from weber_mi.core.notes import Note, listening
from weber_mi.files.counts import COLUMNS as COUNT_COLUMNS
from weber_mi.files.counts import read_counts
from weber_mi.files.options import UNSTATED, TableOptions
from weber_mi.files.specs import explained
from weber_mi.stimuli.comparisons import comparisons
from weber_mi.stimuli.conversation import EarlierTurns, Message
from weber_mi.stimuli.domain import DEFAULT_DOMAINS, PAPER_SEED, Domain, get_domain
from weber_mi.stimuli.estimation_prompts import estimation_prompts
from weber_mi.stimuli.items import item_columns
from weber_mi.stimuli.probes import probes


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True)

    model: str = "gpt2"
    revision: str | None = None
    device: str | None = None
    dtype: str | None = None
    quantise: int | None = None
    trust_remote_code: bool = False
    quick: bool = False
    untrained: bool = False
    counts: str | None = None
    """A table of corpus counts, for the frequency account of numbers."""
    stages: tuple[str, ...] = ()
    """None stands for the default ones."""
    domains: tuple[str | Domain, ...] = DEFAULT_DOMAINS
    seed: int = PAPER_SEED
    permutations: int = PERMUTATIONS
    resamples: int = RESAMPLES
    tables: TableOptions = UNSTATED
    """What the user stated about the tables of items and of counts."""
    read: tuple[Note, ...] = ()
    """How each file was read."""
    system: Message | None = None
    turns: EarlierTurns = ()
    """These two go to each task that has none of its own."""

    @classmethod
    def of(cls, **given: Any) -> Self:
        """From a user's options. A file is read at once, so the manifest holds its domain."""
        stated = {name: given.pop(name) for name in TableOptions.model_fields if name in given}
        for name in given:
            if name not in cls.model_fields:
                raise unknown("option", name, [*cls.model_fields, *TableOptions.model_fields])
        tables = TableOptions(**stated)
        read = list[Note]()
        domains = given.get("domains", DEFAULT_DOMAINS)
        listed = [domains] if isinstance(domains, str | Path | Domain) else domains
        with listening(read.append):
            specs = [get_domain(domain, tables) for domain in listed]
            if given.get("counts"):
                given["counts"] = str(given["counts"])
                read_counts(Path(given["counts"]), tables)
        covariates = [name for domain in specs for name in domain.covariates]
        tables.check_columns([*item_columns(covariates), *COUNT_COLUMNS])
        made = {"domains": tuple(map(_as_recorded, specs)), "tables": tables, "read": read}
        with explained("The run's options"):
            return cls.model_validate(given | made)

    @property
    def specs(self) -> dict[str, Domain]:
        return {domain.name: domain for domain in map(self.told, self.domains)}

    def told(self, source: str | Domain) -> Domain:
        """A domain whose tasks have the run's system prompt and earlier turns."""
        domain = get_domain(source)
        if not (self.system or self.turns):
            return domain
        changed = {}
        for kind in ("tasks", "estimation"):
            changed[kind] = {
                name: task.model_copy(
                    update={"system": task.system or self.system, "turns": task.turns or self.turns}
                )
                for name, task in getattr(domain, kind).items()
            }
        return domain.model_copy(update=changed)

    def check(self) -> None:
        """Refuse what can't work, before any time is spent."""
        if len({name.casefold() for name in self.specs}) < len(self.domains):
            raise InputError("Two of the domains have the same name. Rename one of the files.")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"The seed must be between 0 and {2**31 - 1}.")
        for name in ("permutations", "resamples"):
            require_resamples(name, getattr(self, name))
        for domain in (self.told(each) for each in self.domains if isinstance(each, Domain)):
            probes(domain, dense=bool(domain.dense), seed=self.seed)
            for task in domain.tasks:
                comparisons(domain, task, seed=self.seed)
            for task in domain.estimation:
                estimation_prompts(domain, task, seed=self.seed)


def _as_recorded(domain: Domain) -> str | Domain:
    """A built-in domain goes by its name, which no other may take: the paper's rules read it."""
    if domain.name not in DEFAULT_DOMAINS:
        return domain
    if domain != get_domain(domain.name):
        raise InputError(
            f"{domain.name!r} is the name of a built-in domain. Rename yours, say to "
            f"my_{domain.name}."
        )
    return domain.name
