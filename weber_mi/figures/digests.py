"""Each paradigm's explanation and short table, as the report shows them."""

import pandas as pd

from weber_mi.analyses.causal import CONDITION
from weber_mi.analyses.hypotheses import h1_layers, h3_layers
from weber_mi.analyses.tables import Tables, rows, task_name
from weber_mi.figures.cells import out_of, with_interval


def _tasks(table: pd.DataFrame) -> list[str]:
    return list(map(task_name, table["domain"], table["task"]))


def _geometry(tables: Tables) -> pd.DataFrame:
    primary = rows(tables, "geometry", primary=True)
    which = ["domain", "metric"]
    mean = primary.groupby([*which, "account"], sort=False)[["rho", "r2"]].mean().unstack()
    power = primary[primary["account"] == "power"].groupby(which)
    columns = {
        "layers passing H1": out_of(h1_layers(primary)),
        **{f"rho {a}": mean["rho"].get(a) for a in ("log", "logit", "linear")},
        **{f"R² {a}": mean["r2"].get(a) for a in ("log", "linear", "power")},
        "exponent": power["exponent"].mean(),
        "at its bound": out_of(power["at_bound"].agg(passing="sum", layers="size")),
        "carrier ICC": primary.groupby(which)["carrier_icc"].mean(),
    }
    return pd.DataFrame(columns, mean.index).dropna(axis=1, how="all").reset_index()


def _behaviour(tables: Tables) -> pd.DataFrame:
    table = tables["behaviour"]
    return pd.DataFrame(
        {
            "task": _tasks(table),
            "n": table["n"],
            "status": table["status"],
            "accuracy": with_interval(table, "accuracy"),
            "first option": table["first_option_rate"],
            "ties": table["ties"],
            "mass on options": table["option_mass"],
            "invalid": table["invalid"],
            "entropy": table["entropy"],
            "Δ deviance": table["delta_deviance"],
            "Weber fraction": with_interval(table, "weber_fraction"),
        }
    )


def _precision(tables: Tables) -> pd.DataFrame:
    primary = rows(tables, "precision", primary=True).groupby(["measure", "domain"])
    mean = primary[["rho", "exponent"]].mean()
    table = out_of(h3_layers(tables["precision"])).to_frame("layers passing H3")
    measures = tables["precision"]["measure"].unique()
    columns = {f"{m.replace('_', ' ')} {c}": mean.loc[m, c] for m in measures for c in mean}
    return table.assign(**columns).reset_index()


def _steering(tables: Tables) -> pd.DataFrame:
    graded = tables["steering"].groupby(CONDITION)["dose"].transform("size") > 1
    table = tables["steering"][graded].query("dose == 1")
    fitted = ["domain", "layer", "direction"]
    quality = rows(tables, "directions").reindex(columns=[*fitted, "held_out_r2"])
    table = table.merge(quality.astype(table[fitted].dtypes), on=fitted, how="left")
    table = table.sort_values(["domain", "task", "layer"], kind="stable")
    return pd.DataFrame(
        {
            "task": _tasks(table),
            "layer": table["layer"],
            "direction": table["direction"],
            "held-out R²": table["held_out_r2"],
            "n": table["n"],
            "Δp correct": table["delta_p"],
            "Δp as pushed": with_interval(table, "delta_p_pushed"),
            "specificity": with_interval(table, "specificity"),
        }
    )


def _accounts(tables: Tables) -> pd.DataFrame:
    table = tables["accounts"]
    table = table.assign(
        cell=with_interval(table.round(2), "r2"), account=table["account"].str.replace("_", " ")
    )
    wide = table.pivot(index="account", columns="domain", values="cell")
    return wide.loc[table["account"].unique(), table["domain"].unique()].reset_index()


def _fixed_step(tables: Tables) -> pd.DataFrame:
    table = tables["fixed_step"]
    return table[["domain", "step", "steps"]].assign(
        r=with_interval(table, "r"), falls=table["falls"]
    )


def _heads(tables: Tables) -> pd.DataFrame:
    table = tables["heads"].loc[tables["heads"]["change"].abs().nlargest(10).index]
    shown = {name: with_interval(table, name) for name in ("effect", "change", "gap")}
    return pd.DataFrame({"task": _tasks(table), "head": table["patch"], "n": table["n"], **shown})


def formats(tables: Tables) -> pd.DataFrame:
    table = tables["formats"]
    shown = {
        "task": _tasks(table),
        **table[["format", "pairs"]],
        "accuracy": with_interval(table.round(2), "accuracy"),
        "AUC": with_interval(table.round(2), "auc"),
        "Weber fraction": with_interval(table, "weber_fraction"),
        "why there is none": table["note"],
    }
    return pd.DataFrame(shown)


def constancy(tables: Tables) -> pd.DataFrame:
    table = tables["constancy"]
    return pd.DataFrame(
        {
            "task": _tasks(table),
            "variation of d-prime": table["d_prime_cv"],
            "baselines with a Weber fraction": out_of(table, "identified", "baselines"),
            "Cochran's Q": table["q"],
            "p": table["q_p"],
            "in the human range": table["human_range"],
        }
    )


def periodicity(tables: Tables) -> pd.DataFrame:
    table = tables["periodicity"].assign(found=lambda t: t["p"] < 0.05)
    domains = table.groupby("domain", sort=False)
    best = table.sort_values("share", ascending=False).drop_duplicates("domain").set_index("domain")
    return pd.DataFrame(
        {
            "layers with a period": out_of(domains["found"].agg(passing="sum", layers="size")),
            "strongest period": best["period"],
            "at layer": best["layer"],
            "share of what is left": best["share"],
            "the paper's trigger is met": best["triggered"],
        }
    ).reset_index()


# Heading, explanation, the table that it needs, and its digest.
EXPLORATORY = (
    (
        "Each format's sensitivity",
        "AUC is the chance that a trial whose key is A has higher odds for A than one whose key "
        "is B. It shows sensitivity that a bias hides. The Weber fraction is fitted apart from "
        "biases.",
        "formats",
        formats,
    ),
    (
        "Is sensitivity the same at every baseline? (E3)",
        "Under Weber's law, d-prime at a given ratio doesn't vary with the baseline. Cochran's Q "
        "compares only the baselines that have a Weber fraction of their own.",
        "constancy",
        constancy,
    ),
    (
        "Is anything periodic left over? (E4)",
        "The whole-number period that best explains what smooth functions of magnitude leave of "
        "the representations, at each primary layer. Its p allows for the search over periods.",
        "periodicity",
        periodicity,
    ),
)

# Heading, explanation, figure and table.
PARADIGMS = (
    (
        "Rival accounts",
        "Each account is fitted to the mean distances of the primary layers on half the "
        "magnitudes, and scored on the other half. The winner is the simplest one that the best "
        "doesn't clearly beat. Unique R² is what a mixture of all the accounts loses without this "
        "one. The middle panels read held-out magnitudes with a ridge probe, and from the first "
        "PCA and PLS axes.",
        "rivals",
        _accounts,
    ),
    (
        "Precision per unit of magnitude",
        "The distance between magnitudes that lie a fixed step apart. It falls under a log code, "
        "and is flat under a linear one. r is its correlation with the step's log ratio.",
        "fixed_step",
        _fixed_step,
    ),
    (
        "Steering both ways",
        "Operand A is pushed down and up by half the span of the probes. A direction that the "
        "model uses beats random directions, and those fitted to shuffled labels, in both signs.",
        "shifts",
        lambda tables: None,
    ),
    (
        "Attention heads",
        "A corrupt prompt has an operand that changes the answer. Each head's output at the last "
        "position is restored from the clean prompt. The effect is the share of the gap in log "
        "odds that comes back. Heads overlap, so effects need not add up to one.",
        "heads",
        _heads,
    ),
    (
        "A. Geometry",
        "Each magnitude is read at its last token in several sentences. Distances between the "
        "mean states are compared with differences on a linear, a log and a power scale. Bands "
        "are 95% intervals over stimuli, and the table averages the primary layers. An exponent at "
        "its lower bound of 0.01 says only that the fit is as close to log as it may go.",
        "geometry",
        _geometry,
    ),
    (
        "B. Behaviour",
        "Whole options are scored, and tasks are never pooled. The Weber fraction is the ratio at "
        "which 75% of answers are right, minus one. It is given only where the model is above "
        "chance, below ceiling, and crosses 75% within the tested ratios. An answer is invalid if "
        "the model's likeliest reply is neither option.",
        "behaviour",
        _behaviour,
    ),
    (
        "C. Precision",
        "Raw precision is one over the distance between neighbouring probes, so it depends on how "
        "the probes are spaced. Per log step it is flat under a log code. The upper panels show "
        "the median and range of the primary layers; the table averages them.",
        "precision",
        _precision,
    ),
    (
        "D. Steering",
        "The first operand's last token is pushed along a direction that was fitted to the probes. "
        "Dose 1 takes it to the largest probe (for years, the smallest). Specificity is the mean "
        "absolute change in probability over that of random directions of the same length. A late "
        "layer can look inert only because the number has already been read from that token. "
        "Bands and bars are 95% intervals over prompts. The table shows dose 1 at the two layers "
        "that get every dose.",
        "causal",
        _steering,
    ),
    (
        "Controls and checks",
        "The paper's six controls, then three checks that it planned. A flag says that something "
        "other than magnitude shapes the geometry, or that H1's rule fails in that form.",
        "controls",
        lambda tables: tables["controls"],
    ),
)
