"""Which hypothesis predicts the answers under patching, and do they use magnitude at all?"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from weber_mi.core.errors import InputError
from weber_mi.core.estimate import Estimate
from weber_mi.core.questions import (
    Answer,
    Judgement,
    cannot_tell,
    first_that_holds,
    influences,
    unsettled,
)
from weber_mi.core.tables import stack
from weber_mi.core.tabular import Interchanges, Result, on_log_scale
from weber_mi.experiments.causes.effects import require_choices
from weber_mi.experiments.shared.wording import Wording, named_layers, named_range, range_text
from weber_mi.figures.cells import domains_in_words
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
_PATHS = {"linear": "one linear axis", "log": "one log axis", "curve": "a polynomial curve"}
_NO_VALUE = Estimate(np.nan)


@dataclass(frozen=True, eq=False)
class UsedAccounts(Result):
    """What `wm.used_accounts` returns: which hypothesis the answers follow under patching.

    `table` has a row for each `layer` and `account` or control, on `n` swaps.
    `test` holds what decides the verdict `causal`: one hypothesis at one place beside its controls,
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
    """Measure how much of the effect of editing the text each hypothesis's patch reproduces.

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
    domain = table["domain"].iloc[0]
    task = table["task"].iloc[0]
    survey = table[table["use"] == "accounts"]
    text_effect = interchange.text_effect(survey.drop_duplicates("swap"))
    is_clear = interchange.can_divide_by(text_effect)

    scores: list[dict[str, Any]] = []
    for _, layer in survey.groupby("layer"):
        scores += _layer_scores(layer, is_clear)
    texts = pd.concat([table["text_a"], table["new_text"]])
    values = pd.concat([table["value_a"], table["new_value"]])
    by_layer = pd.DataFrame({"domain": domain, "task": task} | row for row in scores)
    by_layer = by_layer.assign(
        decides=by_layer["layer"] == interchange.deciding_layer(survey),
        **text_effect.columns("text_effect"),
        range=range_text(texts, values),
    )
    tested = _test_scores(table[table["use"] == "test"], is_clear)
    test = pd.DataFrame({"domain": domain, "task": task} | row for row in tested)
    return UsedAccounts(by_layer, test)


def _layer_scores(layer: pd.DataFrame, is_clear: bool) -> Iterator[dict[str, Any]]:
    """Score each hypothesis and control at one layer. Without a clear text effect, none can be."""
    fitted = layer[layer["kind"] == "fitted"]
    shuffled = layer[layer["kind"] == "shuffled"]
    unbeaten = interchange.unbeaten(fitted) if is_clear else []
    tied = unbeaten + interchange.tied(fitted) if is_clear else []
    for (kind, account), swaps in layer.groupby(["kind", "account"], sort=False):
        is_fitted = kind == "fitted"
        is_floor = kind in ("shuffled", "components")
        share = interchange.share(swaps) if is_clear else _NO_VALUE
        match = interchange.match(swaps) if is_clear else _NO_VALUE
        leads = is_fitted and unbeaten[:1] == [account] and match.low > LEAST_SHARE
        yield {
            "layer": swaps["layer"].iloc[0],
            "account": kind if is_floor else account,
            "kind": kind,
            **share.columns("share"),
            **match.columns("match"),
            "winner": leads and interchange.lead(swaps, shuffled).low > 0,
            "tied": is_fitted and account in tied,
            "unbeaten": is_fitted and account in unbeaten,
            "rank": swaps["rank"].iloc[0],
            "control_for": account if is_floor else "",
            "n": len(swaps),
        }


def _test_scores(test: pd.DataFrame, is_clear: bool) -> Iterator[dict[str, Any]]:
    """Score the held-out test. `lead` is the hypothesis's share minus that of the row's patch."""
    fitted = test[test["kind"] == "fitted"]
    for kind, swaps in test.groupby("kind", sort=False):
        share = interchange.share(swaps) if is_clear else _NO_VALUE
        lead = interchange.share(fitted, swaps) if is_clear and kind != "fitted" else _NO_VALUE
        yield {
            **swaps[["layer", "at", "account", "kind"]].iloc[0],
            "n": len(swaps),
            **share.columns("share"),
            **lead.columns("lead"),
            **interchange.text_effect(swaps).columns("text_effect"),
        }


def judge_use(interchanges: Interchanges) -> Judgement:
    """Give the verdict `causal`, with its tables."""
    require_choices(interchanges.table)
    result = used_accounts(interchanges)
    answer = causal_answer(result)
    tested = interchanges.table.query("use == 'test' and kind == 'fitted'")
    effect = interchange.share(tested) if pd.notna(answer.effect.value) else _NO_VALUE
    units = "operand " + tested["text_a"].drop_duplicates()
    parts = influences(tested["domain"].iloc[0], "causal", effect, units)
    return Judgement({"causal": answer}, stack([result.tables(), parts]))


def causal_answer(result: UsedAccounts) -> Answer:
    """Judge `causal`. A yes rests on the held-out test of one place, and a no on every place."""
    table = result.table
    if table["share"].isna().all():
        moved = Estimate.of(table.iloc[0], "text_effect")
        return cannot_tell(
            "not_applicable",
            "Editing the operand in the text moves the log odds of the answer by only "
            f"{moved:z.2f}, so there is no clear effect for a patch to reproduce.",
        )
    test = result.test.set_index("kind")
    tested = test.loc["fitted"]
    share = Estimate.of(tested, "share")
    shuffled_share = test["share"]["shuffled"]
    beats_controls = (test.loc[list(_CONTROLS), "lead_low"] > 0).all()
    scales = table[(table["kind"] == "fitted") & table["account"].isin(SCALES)]
    most = max(scales["share_high"].max(), share.value)
    ceiling = table[table["kind"] == "true"]
    is_unused = most < LEAST_SHARE and ceiling["share_low"].max() >= LEAST_SHARE

    extent = table["range"].iloc[0]
    noun = domains_in_words([table["domain"].iloc[0]])
    tried = ", ".join(map(str, table["layer"].unique()))
    held_out_test = (
        f"we patched {_TOKENS[str(tested['at'])]} at layer {tested['layer']}, moving along "
        f"{_PATHS[str(tested['account'])]} fitted to the activations. On {tested['n']} held-out "
        f"prompts, the patch has {share:z.0%} of the effect of editing the text. A control patch "
        f"of the same norm, fitted to shuffled magnitudes, has {shuffled_share:z.0%} of that "
        "effect."
    )
    wording = Wording(
        f"{share:z.0%} of the effect",
        needs="more prompts",
        yes=f"yes, at layer {tested['layer']}",
    )
    rules = [
        Wording(f"at most {most:z.0%} of the effect", needs="more prompts").rule(
            is_unused,
            "no",
            f"patching along a scale of magnitude has at most {most:z.0%} of the effect of "
            f"editing the text, in {named_layers(tried)}. Patching in the true activations has up "
            f"to {ceiling['share'].max():.0%} of that effect.",
            headline=f"For {noun} ({extent}, {named_layers(tried)}), patching along a scale of "
            f"magnitude has at most {most:z.0%} of the effect of editing the text: the answers do "
            "not depend on such a scale.",
        ),
        wording.rule(
            share.low >= LEAST_SHARE and beats_controls,
            "yes",
            held_out_test,
            headline=f"For {noun} ({extent}, layer {tested['layer']}), patching a different "
            f"magnitude into the activations has {share:z.0%} of the effect of editing the text: "
            "the answers causally depend on a representation of magnitude.",
        ),
        wording.rule(share.low >= LEAST_SHARE, "cannot_tell", held_out_test, reason="rival"),
        wording.rule(True, "cannot_tell", held_out_test, reason=unsettled(share, LEAST_SHARE)),
    ]
    return first_that_holds(
        rules,
        f"For {named_range(extent)},",
        effect=share,
        layers=tried if is_unused else str(tested["layer"]),
        control_effect=shuffled_share,
        compared_with="shuffled labels",
    )
