"""Which account does the model use, and does it use a code of magnitude at all?"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import Answer, Judgement, cannot_tell, influences, unsettled
from weber_mi.core.tables import stack
from weber_mi.core.tabular import Interchanges, Result, on_log_scale
from weber_mi.experiments.causes.effects import require_choices
from weber_mi.experiments.shared.wording import range_text, worded
from weber_mi.stats import interchange
from weber_mi.stats.interchange import LEAST_SHARE, SCALES

SHARE = "share of the effect of editing the text"
_CONTROLS = ("shuffled", "reversed")
"""A yes must beat these. Principal components are given the true change, and may do better."""
_TOKENS = {
    "a": "the first operand's tokens",
    "a.first": "the first operand's first token",
    "a.last": "the first operand's last token",
}
_PATHS = {"linear": "one linear axis", "log": "one log axis", "curve": "a curve"}
_NO_VALUE = Estimate(np.nan)


@dataclass(frozen=True, eq=False)
class UsedAccounts(Result):
    """What `wm.used_accounts` returns: which account of the code the answers use.

    `table` has a row for each `layer` and `account` or control, on `n` swaps.
    `test` holds what decides the verdict `causal`: one account at one place beside its controls,
    on swaps that had no part in choosing them.

    Example:
        >>> task = wm.comparisons("numerical", "rose_fell")
        >>> result = wm.used_accounts(lm.interchange(task, layers=[1], swaps=8))
        >>> winners = result.table.query("winner")
    """

    test: pd.DataFrame = field(repr=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"used_accounts": self.table, "causal_test": self.test}


def used_accounts(interchanges: Interchanges) -> UsedAccounts:
    """How much of the effect of editing the text each account's step has, at each layer.

    Args:
        interchanges: From `lm.interchange`.

    Returns:
        `UsedAccounts`, which `wm.plot` draws. In its `table`, `share` is a step's mean effect over
        that of editing the text. `match` compares the two prompt by prompt: it is 1 if they agree
        on each, and 0 if the step does nothing. Both are empty unless `text_effect` is clear.
        `kind` is "fitted" for an account, "true" for the ceiling, and "shuffled" or "components"
        for the floors of the account `control_for`. The `winner` is the account of lowest `rank`
        among those that are `unbeaten`, if it matches and beats its shuffled fit. Report it with
        those that are `tied`: the best match is not clearly above theirs. `decides` marks the
        deepest layer above the embedding at which the true state does about as well as at any.
        `range` is that of the operands that were swapped.

    Example:
        >>> task = wm.comparisons("numerical", "rose_fell")
        >>> table = wm.used_accounts(lm.interchange(task, layers=[1], swaps=8)).table
    """
    table = on_log_scale(interchanges.table)
    if table.duplicated(["use", "layer", "at", "account", "kind", "swap"]).any():
        raise InputError("These are the rows of several calls of lm.interchange. Pass one's alone.")
    about = table[["domain", "task"]].iloc[0].to_dict()
    survey = table[table["use"] == "accounts"]
    effect = interchange.text_effect(survey.drop_duplicates("swap"))
    clear = interchange.can_divide_by(effect)
    found = pd.DataFrame(row for _, part in survey.groupby("layer") for row in _layer(part, clear))
    deciding = interchange.deciding_layer(survey)
    found = found.assign(decides=found["layer"] == deciding, **effect.columns("text_effect"))
    found.insert(0, "domain", about["domain"])
    test = pd.DataFrame(about | row for row in _test(table[table["use"] == "test"], clear))
    texts = pd.concat([table["text_a"], table["new_text"]])
    extent = range_text(texts, pd.concat([table["value_a"], table["new_value"]]))
    tied = found.pop("tied")
    return UsedAccounts(found.assign(task=about["task"], tied=tied, range=extent), test)


def _layer(rows: pd.DataFrame, clear: bool) -> Iterator[dict[str, Any]]:
    fitted = rows[rows["kind"] == "fitted"]
    unbeaten = interchange.unbeaten(fitted) if clear else []
    tied = unbeaten + interchange.tied(fitted) if clear else []
    for (kind, account), part in rows.groupby(["kind", "account"], sort=False):
        is_floor = kind in ("shuffled", "components")
        match = interchange.match(part) if clear else _NO_VALUE
        wins = kind == "fitted" and unbeaten[:1] == [account] and match.low > LEAST_SHARE
        yield {
            "account": kind if is_floor else account,
            "layer": part["layer"].iloc[0],
            **(interchange.share(part) if clear else _NO_VALUE).columns("share"),
            "winner": wins and interchange.lead(part, rows[rows["kind"] == "shuffled"]).low > 0,
            **match.columns("match"),
            "unbeaten": kind == "fitted" and account in unbeaten,
            "kind": kind,
            "rank": part["rank"].iloc[0],
            "control_for": account if is_floor else "",
            "n": len(part),
            "tied": kind == "fitted" and account in tied,
        }


def _test(rows: pd.DataFrame, clear: bool) -> Iterator[dict[str, Any]]:
    """`lead` is the account's share minus that of the row's own step."""
    own = rows[rows["kind"] == "fitted"]
    for kind, part in rows.groupby("kind", sort=False):
        lead = interchange.share(own, part) if clear and kind != "fitted" else _NO_VALUE
        yield (
            part[["layer", "at", "account", "kind"]].iloc[0].to_dict()
            | {"n": len(part)}
            | (interchange.share(part) if clear else _NO_VALUE).columns("share")
            | lead.columns("lead")
            | interchange.text_effect(part).columns("text_effect")
        )


def judge_use(interchanges: Interchanges) -> Judgement:
    require_choices(interchanges.table)
    result = used_accounts(interchanges)
    answer, tested = causal_answer(result), interchanges.table.query("use == 'test'")
    tested = tested[tested["kind"] == "fitted"]
    effect = interchange.share(tested) if pd.notna(answer.effect.value) else _NO_VALUE
    units = "operand " + tested["text_a"].drop_duplicates()
    parts = influences(tested["domain"].iloc[0], "causal", effect, units)
    return Judgement({"causal": answer}, stack([result.tables(), parts]))


def causal_answer(result: UsedAccounts) -> Answer:
    """Yes rests on the held-out test of one place, and no on every place that was tried."""
    table, test = result.table, result.test.set_index("kind")
    own = test.loc["fitted"]
    if table["share"].isna().all():
        moved = Estimate.of(table.iloc[0], "text_effect")
        return cannot_tell(
            "not_applicable",
            f"Even writing another operand into the text moves the log odds of the answer by only "
            f"{moved:z.2f}, so there is no clear effect for an edit of the states to reproduce.",
        )
    share, extent = Estimate.of(own, "share"), table["range"].iloc[0]
    evidence = (
        f"On {extent}, writing another magnitude into {_TOKENS[str(own['at'])]} at layer "
        f"{own['layer']}, along {_PATHS[str(own['account'])]}, moves the answer {share:z.0%} as "
        f"far as editing the text does, in {own['n']} held-out swaps. A step of the same length "
        f"that was fitted to shuffled values moves it {test['share']['shuffled']:z.0%} as far."
    )
    reason = "rival" if share.low >= LEAST_SHARE else unsettled(share, LEAST_SHARE)
    answer = cannot_tell(reason, evidence, share)._replace(
        layers=str(own["layer"]),
        control_effect=test["share"]["shuffled"],
        compared_with="shuffled labels",
    )
    estimate = f"{share:z.0%} of the text's effect, in {own['n']} swaps"
    scales = table[(table["kind"] == "fitted") & table["account"].isin(SCALES)]
    most, ceiling = max(scales["share_high"].max(), share.value), table[table["kind"] == "true"]
    if share.low >= LEAST_SHARE and (test.loc[list(_CONTROLS), "lead_low"] > 0).all():
        answer = answer._replace(answer="yes")
    elif most < LEAST_SHARE and ceiling["share_low"].max() >= LEAST_SHARE:
        layers = ", ".join(map(str, table["layer"].unique()))
        evidence = (
            f"On {extent}, at no layer tried ({layers}) does writing another magnitude into the "
            f"first operand's states have over {most:z.0%} of the effect of editing the text. "
            f"Writing in the true states has up to {ceiling['share'].max():.0%}."
        )
        answer = answer._replace(answer="no", evidence=evidence, layers=layers)
        estimate = f"at most {most:z.0%} of the text's effect"
    return worded(answer, estimate, yes=f"yes, at layer {own['layer']}", needs="more swaps")
