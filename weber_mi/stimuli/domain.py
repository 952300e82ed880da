"""A domain: one continuous variable, with the sentences and questions that measure it."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import tomli_w
from pydantic import Field, field_validator, model_validator

from weber_mi.core.errors import InputError, unknown
from weber_mi.core.scales import COVARIATE
from weber_mi.files.options import UNSTATED, TableOptions
from weber_mi.files.specs import Spec, explained, read_toml
from weber_mi.stimuli.defaults import CARRIERS, default_carriers, default_tasks
from weber_mi.stimuli.designs import (
    DenseDesign,
    Item,
    Sentences,
    Unit,
    plain,
    with_slots,
)
from weber_mi.stimuli.estimation import EstimationTask
from weber_mi.stimuli.items import (
    as_items,
    check_items,
    evident_bounds,
    item_columns,
    item_texts,
    unit_of,
)
from weber_mi.stimuli.tasks import GradedDesign, PairDesign, Task

PAPER_SEED = 42
PAPER_DOMAINS = ("numerical", "temporal", "spatial")
DEFAULT_DOMAINS = (*PAPER_DOMAINS, "years")
BUILT_IN_DOMAINS = (*DEFAULT_DOMAINS, "animals")
_BUILT_IN = Path(__file__).parent / "domains"
_SHORT = {"questions": "tasks", "ratios": "pairs"}


class Domain(Spec):
    """One continuous variable, with the sentences and questions that measure it.

    It takes the keys of a domain file, by name. Only `name` and `items` are needed.

    Args:
        name: What tables and figures call it.
        items: Its magnitudes: bare numbers, a mapping of texts to values, a DataFrame with the
            columns text and value, or a table's file.
        carriers: The sentences in which a magnitude is read, each with one `{x}`. By default, five
            neutral ones.
        scales: Those of "linear", "log" and "logit" to test. By default, all that the values have.
        bounds: The two ends of a bounded variable, for the logit.
        covariates: Further columns of the items, to control as confounds of magnitude.
        units: How drawn values are written, such as `[{"size": 60, "many": "minutes"}]`.
        equivalents: Pairs of texts for one magnitude in two units, for the paper's unit control.
        dense: The design of many magnitudes that the verdicts use in place of the items.
        questions: Templates with an `{a}` and a `{b}` that are answered with A or B. Without these
            or `tasks`, there are several tasks in English.
        asks: "smaller", if that is what the `questions` ask for.
        ratios: Tasks compare values that are drawn at these ratios, and not the items themselves.
        pairs: The same in full, with `ratios`, `baselines` and `per_cell`.
        tasks: A `Task` for each name. The first is the default.
        encoding: That of the items' file, if it is not UTF-8, UTF-16 or Windows-1252.
        decimal: That file's decimal mark, where it is in doubt.
        columns: That file's own headers for text, value and unit.
        graded: The pairs on which the verdicts about choices are measured.
        estimation: An `EstimationTask` for each name.

    Example:
        >>> masses = {"5 g": 5, "20 g": 20, "300 g": 300, "2 kg": 2000, "40 kg": 40000}
        >>> domain = wm.Domain(name="mass", items=masses, carriers=["It weighs {x} in all."])
        >>> wm.probes(domain).table["sentence"][0]
        'It weighs 5 g in all.'
    """

    name: str
    items: tuple[Item, ...]
    carriers: Sentences = CARRIERS
    scales: tuple[Literal["linear", "log", "logit"], ...] | None = None
    """The scales to test: by default, all that the values have. Linear always is."""
    bounds: tuple[float, float] | None = None
    """The ends of a bounded variable, for the logit."""
    covariates: tuple[str, ...] = Field((), max_length=10)
    """Further columns of the items, numbers or categories, that could pass for their magnitude."""
    units: tuple[Unit, ...] = ()
    equivalents: tuple[tuple[str, str], ...] = ()
    """The same magnitude in the base unit and in another, for the unit control."""
    dense: DenseDesign | None = None
    questions: Sentences | None = None
    asks: Literal["larger", "smaller"] | None = None
    ratios: tuple[float, ...] | None = None
    pairs: PairDesign | None = None
    tasks: dict[str, Task] = Field({}, max_length=40)
    # These three say how a table of `items` is read, and are not kept afterwards.
    encoding: str | None = Field(None, exclude=True, repr=False)
    decimal: str | None = Field(None, exclude=True, repr=False)
    columns: dict[str, str | None] | None = Field(None, exclude=True, repr=False)
    graded: GradedDesign | None = None
    """The pairs on which the verdicts about choices are measured. By default, each task's own."""
    estimation: dict[str, EstimationTask] = Field({}, max_length=40)

    @staticmethod
    def load(
        source: str | Path,
        *,
        encoding: str | None = None,
        decimal: str | None = None,
        columns: Mapping[str, str | None] | None = None,
    ) -> "Domain":
        """Get a built-in domain by its name, or read one from a CSV, .xlsx or TOML file.

        Args:
            source: "numerical", "temporal", "spatial", "years", "animals", or a file.
            encoding: A table's, if it is not UTF-8, UTF-16 or Windows-1252.
            decimal: "." or ",", for numbers such as 1.250 that could be thousands.
            columns: The table's own headers for text, value and unit, such as {"value": "Mass"}.

        Returns:
            The domain. Whatever was left out in reading it is a warning.

        Example:
            >>> years = wm.Domain.load("years")
        """
        options = TableOptions(encoding=encoding, decimal=decimal, columns=columns or {})
        domain = get_domain(source, options)
        options.check_columns(item_columns(domain.covariates))
        return domain

    def task(self, name: str | None) -> tuple[str, Task]:
        """Look up one of the domain's tasks.

        Args:
            name: The task's, or None for the first.

        Returns:
            Its name and its `Task`.

        Example:
            >>> name, task = wm.Domain.load("numerical").task("rose_fell")
            >>> templates = task.questions
        """
        name = name or next(iter(self.tasks), "")
        if name not in self.tasks:
            raise unknown(f"{self.name} task", name, self.tasks)
        return name, self.tasks[name]

    def save(self, path: str | Path) -> None:
        """Write the domain as a TOML file.

        Args:
            path: The file. When it is read again, the domain is named after it.

        Example:
            >>> wm.Domain.load("spatial").save("lengths.toml")
            >>> wm.Domain.load("lengths.toml").name
            'lengths'
        """
        content = self.model_dump(exclude={"name"}, exclude_none=True)
        Path(path).write_text(tomli_w.dumps(content), "utf-8")

    @property
    def tested(self) -> tuple[str, ...]:
        """The names of the scales that are tested, "linear" first."""
        if self.scales is not None:
            return tuple(dict.fromkeys(("linear", *self.scales)))
        values = sorted({item.value for item in self.items})
        if set(np.diff(values)) == {1} and not re.search(
            r"\d", "".join(i.text for i in self.items)
        ):
            # Words that are merely numbered in turn have no true zero, and so no ratios.
            return ("linear",)
        return ("linear", *(name for name in ("log", "logit") if not self._outside(name)))

    @property
    def ends(self) -> tuple[float, float] | None:
        """The two ends of a bounded variable, as `bounds` gives them or as the items show them."""
        return self.bounds or evident_bounds(self.items)

    def table(self) -> pd.DataFrame:
        """List the items from small to large.

        Returns:
            A row for each, with its `text`, `value` and `unit`, and any covariates. If no item was
            given a unit, each takes it from its text. `on_scales` adds its columns.

        Example:
            >>> len(wm.Domain.load("numerical").table())
            26
        """
        table = pd.DataFrame(item.model_dump(exclude={"covariates"}) for item in self.items)
        for name in self.covariates:
            table[COVARIATE + name] = [item.covariates[name] for item in self.items]
        if not any(table["unit"]):
            table["unit"] = table["text"].map(unit_of)
        return self.on_scales(table.sort_values("value", kind="stable", ignore_index=True))

    def on_scales(self, items: pd.DataFrame) -> pd.DataFrame:
        """Mark a table of magnitudes with the scales on which this domain is tested.

        Args:
            items: A table with the column `value`.

        Returns:
            The table, with a column `logit` if that is tested, and an empty `log` if that is not.

        Example:
            >>> chances = wm.Domain(name="chance", items=[0.1, 0.2, 0.5, 0.7, 0.9])
            >>> list(chances.on_scales(pd.DataFrame({"value": [0.5]})))
            ['value', 'logit']
        """
        if "logit" in self.tested and (ends := self.ends):
            items = items.assign(
                logit=np.log((items["value"] - ends[0]) / (ends[1] - items["value"]))
            )
        return items if "log" in self.tested else items.assign(log=np.nan)

    def _outside(self, scale: str) -> str:
        """Why the values lack that scale, if they do."""
        if not (ends := (0, np.inf) if scale == "log" else self.ends):
            return "it needs the variable's two ends. Add, say, bounds = [0, 1]"
        strays = [item.text for item in self.items if not ends[0] < item.value < ends[1]]
        where = "above zero" if scale == "log" else f"between {ends[0]:g} and {ends[1]:g}"
        return f"{strays[0]!r} is not {where}. Drop such items, or that scale" if strays else ""

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = dict(given)
        for short, full in _SHORT.items():
            if given.get(short) is not None and full in given:
                raise ValueError(f"There are both `{short}` and `{full}`. Move it into the latter.")
        if (ratios := given.pop("ratios", None)) is not None:
            given["pairs"] = {"ratios": ratios}
        own = given.pop("questions", None)
        asks = given.pop("asks", None)
        if asks and not own:
            raise ValueError("`asks` goes with `questions`. Give those, or put it in a task.")
        stated = {key: given.pop(key, None) for key in TableOptions.model_fields}
        options = TableOptions(**{key: value for key, value in stated.items() if value})
        if "items" in given:
            given["items"] = as_items(given["items"], given.get("covariates", ()), options)
        options.check_columns(item_columns(given.get("covariates", ())))
        texts = item_texts(given.get("items"))
        defaults = {"carriers": default_carriers(texts), "tasks": default_tasks(texts, own, asks)}
        return defaults | given

    @field_validator("carriers")
    @classmethod
    def _one_slot(cls, carriers: Sequence[str]) -> Sequence[str]:
        if len(set(carriers)) < len(carriers):
            raise ValueError("A carrier is listed twice. Remove one.")
        return tuple(with_slots(carrier, "{x}") for carrier in carriers)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in (self.name, *self.tasks, *self.estimation):
            if not name.strip() or re.search(r"[/\\]", plain(name, 60)):
                raise ValueError(f"{name!r} is no name. Give one without slashes.")
        if any(callable(task.wording) for task in self.tasks.values()):
            raise ValueError("A function can't be saved with a domain. Give it to wm.comparisons.")
        check_items(self.items, [f"Item {i + 1}" for i in range(len(self.items))])
        for name in self.covariates:
            kinds = {type(item.covariates.get(name)) for item in self.items}
            if kinds not in ({float}, {str}):
                raise ValueError(
                    f"The covariate {name!r} must be a number for every item, or a text for every "
                    "item. Fill it in."
                )
        for scale in self.tested[1:]:
            if why := self._outside(scale):
                raise ValueError(f"The {scale} scale can't be tested: {why}.")
        if self.bounds and not all(self.bounds[0] <= i.value <= self.bounds[1] for i in self.items):
            raise ValueError("Some values lie outside `bounds`. Give the bounds in the same unit.")
        return self


def get_domain(domain: str | Path | Domain, options: TableOptions = UNSTATED) -> Domain:
    """A built-in domain by name, or that of a CSV, .xlsx or TOML file, or a `Domain` itself."""
    if isinstance(domain, Domain):
        return domain
    if domain in DEFAULT_DOMAINS or (domain in BUILT_IN_DOMAINS and not Path(domain).is_file()):
        return _built_in(domain)
    path = Path(domain).expanduser()
    if not (path.suffix or path.is_file()):
        error = unknown("domain", str(domain), BUILT_IN_DOMAINS)
        raise InputError(f"{error} Or give a CSV, .xlsx or TOML file.")
    return _read(path, options)


def is_built_in(domain: Domain) -> bool:
    """Whether it is one of ours, and not just named or extended like one."""
    return domain.name in BUILT_IN_DOMAINS and domain is _built_in(domain.name)


@cache
def _built_in(name: str) -> Domain:
    return _read(_BUILT_IN / f"{name}.toml")


def _read(path: Path, options: TableOptions = UNSTATED) -> Domain:
    is_toml = path.suffix.lower() == ".toml"
    content: dict[str, Any] = read_toml(path) if is_toml else {"items": path.name}
    if isinstance(content.get("items"), str):
        content["items"] = path.parent / content["items"]
        covariates = content.get("covariates")
        own = options.for_columns(item_columns(covariates if isinstance(covariates, list) else ()))
        content = own.model_dump() | content
    if (base := content.pop("extends", None)) is not None:
        if base not in BUILT_IN_DOMAINS:
            raise unknown(f"domain for {path} to extend:", str(base), BUILT_IN_DOMAINS)
        replaced = {"name", *(full for short, full in _SHORT.items() if short in content)}
        content = _built_in(base).model_dump(exclude=replaced, exclude_none=True) | content
    with explained(path):
        return Domain.model_validate({"name": path.stem} | content)
