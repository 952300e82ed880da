"""Trials that were run elsewhere: through an API, say, or on people."""

import re
from collections.abc import Mapping
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.core.tabular import Trials
from weber_mi.experiments.shared.trials import clusters
from weber_mi.files.columns import Table
from weber_mi.files.options import TableOptions
from weber_mi.files.tables import frame_table, read_table
from weber_mi.imports.answers import LOGP, Keys, has_log_probabilities, lacking, scores
from weber_mi.stimuli.designs import plain
from weber_mi.stimuli.domain import Domain, get_domain
from weber_mi.stimuli.pairs import cells

_NEEDED = {"value_a": (), "value_b": ()}
_APART = ("model", "domain", "condition", "observer")
_OPTIONAL = dict.fromkeys((*LOGP, "text_a", "text_b", "asks", "task", *_APART), ()) | {
    "choice": ("response|chosen", r".+\.keys|keypress|resp"),
    "observer": (
        "(observer|subject|participant)(id)?",
        r"(observer|subject|subj|sub|participant|ppt?)\.?(id|nr|no|num|number|code)?",
    ),
}
COLUMNS = (*_NEEDED, *_OPTIONAL)
_FAVOURS = {"larger": 1, "smaller": -1}
_FILE = re.compile(r"/|\.(toml|[ct]sv|xlsx)$")
_OFTEN = 1 / 3


def read_trials(
    source: str | Path | pd.DataFrame,
    *,
    domain: str | Path | Domain = "imported",
    columns: Mapping[str, str | None] | None = None,
    keys: Keys | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> dict[str, Trials]:
    """Read two-alternative comparisons, as PsychoPy, jsPsych or your own script saved them.

    Rows without values, such as instructions, and rows without a response are left out. A warning
    counts them, and names the columns that were not used.

    Args:
        source: A CSV, TSV or .xlsx file, or a DataFrame. Its columns are value_a, value_b, and
            either choice or logp_a and logp_b. It may have observer, condition, model, domain,
            task, text_a, text_b, and asks ("larger", the default, or "smaller").
        domain: A name for the magnitudes; or a `Domain` or its file, whose scales then hold.
        columns: The table's own headers for those columns, such as {"choice": "key_resp.keys"}.
        keys: What the responses mean, such as {"f": "A", "j": "B"}. By default A is "a", "first",
            "left" or "arrowleft". A key that means None leaves its rows out.
        encoding: The file's, if it is not UTF-8, UTF-16 or Windows-1252.
        decimal: "." or ",", for numbers such as 1.250 that could be thousands.

    Returns:
        `Trials` by "domain/task". Each model, domain, condition and observer is a domain of its
        own. The last column, `choices_only`, says that `logp_a` and `logp_b` merely code a choice.

    Example:
        >>> table = pd.DataFrame({"value_a": [10, 30], "value_b": [12, 20], "key": ["j", "f"]})
        >>> found = wm.read_trials(table, columns={"choice": "key"}, keys={"f": "A", "j": "B"})
        >>> list(found)
        ['imported/comparison']
    """
    options = TableOptions(encoding=encoding, decimal=decimal, columns=columns or {})
    options.check_columns(COLUMNS)
    if isinstance(domain, Path) or (isinstance(domain, str) and _FILE.search(domain)):
        domain = get_domain(domain)
    if isinstance(source, pd.DataFrame):
        given = frame_table(source, _NEEDED, _OPTIONAL, options)
    else:
        given = read_table(Path(source).expanduser(), _NEEDED, _OPTIONAL, options)
    given.skip(lacking(given, *_NEEDED), "with no values, such as instructions")
    answers = scores(given, keys)
    a, b = np.reshape(given.numbers(*_NEEDED), (2, -1))
    table = pd.DataFrame({"value_a": a, "value_b": b, **answers})
    for side in "ab":
        shown = table[f"value_{side}"].map("{:.15g}".format)
        table[f"text_{side}"] = given.texts(f"text_{side}") if f"text_{side}" in given else shown
    table["domain"] = _domains(given, domain if isinstance(domain, str) else domain.name)
    table["favours"] = _favours(given) if "asks" in given else 1
    tasks = _labels(given, "task") if "task" in given else [""] * len(table)
    table["task"] = _names([(task or "comparison",) for task in tasks])
    table["task"] += np.where(table["favours"] < 0, " smaller", "")
    given.skip(a == b, "with equal values, and so no key")
    if [name for name in given.ignored if not name.startswith("Unnamed: ")]:
        given.doubts.append(
            "Trials are pooled over the ignored columns. If one tells observers or conditions "
            "apart, name it, as in --column observer=HEADER."
        )
    given.tell()
    ratios = isinstance(domain, str) or "log" in domain.tested
    ordered = table[a != b].sort_values("favours", ascending=False, kind="stable")
    return {
        "/".join(key): _trials(
            part.reset_index(drop=True), ratios, not has_log_probabilities(given)
        )
        for key, part in ordered.groupby(["domain", "task"], sort=False)
    }


def _domains(given: Table, name: str) -> list[str]:
    """The domain's name, followed by each label that varies among the rows."""
    labels = [_labels(given, column) for column in _APART if column in given]
    varying = [each for each in labels if len(set(each)) > 1]
    return _names(list(zip([name] * len(given.rows), *varying, strict=True)))


def _names(rows: list[tuple[str, ...]]) -> list[str]:
    """A name for each row's labels, without a slash. Different labels get different names."""
    distinct = set(rows)
    for between, slash in ((" ", "-"), (" ", "\N{DIVISION SLASH}"), (" | ", "\N{DIVISION SLASH}")):
        names = {labels: between.join(labels).replace("/", slash) for labels in distinct}
        if len(set(names.values())) == len(distinct):
            return [names[labels] for labels in rows]
    raise InputError("Two sets of labels run together into one name. Write them without a |.")


def _labels(given: Table, column: str) -> list[str]:
    """A column of labels. Slips such as "Ann" and "ann", which would split one, are refused."""
    texts, spelt = given.texts(column), dict[str, str]()
    for text in dict.fromkeys(texts):
        try:
            plain(text)
        except InputError as error:
            raise InputError(f"{given.place(texts.index(text))}, {column}: {error}") from None
        first = spelt.setdefault(normalize("NFKC", text).casefold().rstrip("."), text)
        if first != text or ("" in spelt and len(spelt) > 1):
            fault = f"{text!r} is nearly {first!r}" if first != text else "some rows have none"
            raise InputError(
                f"{given.place(texts.index(text))}, {column}: {fault}. Write each in one way, in "
                f"every row, or turn the column off with --column {column}=."
            )
    return texts


def _favours(given: Table) -> list[int]:
    """For each row, 1 if it asks for the larger and -1 if it asks for the smaller."""
    for index, text in enumerate(given.texts("asks")):
        if text.lower() not in _FAVOURS:
            raise InputError(f"{given.place(index)}: it asks {text!r}. Write larger or smaller.")
    return [_FAVOURS[text.lower()] for text in given.texts("asks")]


def _trials(table: pd.DataFrame, ratios: bool, choices_only: bool) -> Trials:
    """One task's rows with the columns that `lm.choose` would have given them."""
    a, b, says_a = table["value_a"], table["value_b"], table["logp_a"] > table["logp_b"]
    nominal = (
        cells(a, b)
        if ratios and min(a.min(), b.min()) > 0
        else {"baseline": np.nan, "ratio": np.nan}
    )
    # A repeat is new evidence only from an observer who often answers it differently.
    prompts = says_a.groupby([table["text_a"], table["text_b"]])
    noisy = (prompts.nunique() > 1)[prompts.size() > 1].mean() >= _OFTEN
    pair = np.arange(len(table)) if noisy else clusters(table)
    unknown = {
        "option_mass": np.nan,
        "entropy": np.nan,
        "valid": pd.array([None] * len(a), "boolean"),
    }
    return Trials(
        table.assign(**nominal, **unknown, pair=pair, cluster=pair, chance=0.5).assign(
            key=np.where(table["favours"] * (a - b) > 0, "A", "B"),
            **dict.fromkeys(("format", "format_a", "format_b"), "as given"),
            choices_only=choices_only,
        )
    )
