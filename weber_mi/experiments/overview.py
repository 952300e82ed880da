"""The report's opening: the verdicts in a few plain sentences, and one figure of the main ones."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from weber_mi.core.estimate import Estimate
from weber_mi.core.tables import Tables, rows
from weber_mi.experiments import ability, choices, code, used, verdicts
from weber_mi.figures import style
from weber_mi.figures.code import draw_number_line
from weber_mi.runs.experiment import Experiment, Finding, Section
from weber_mi.runs.folder import Run

_NOUNS = {"numerical": "numbers", "temporal": "durations", "spatial": "distances"}
_MOST_NAMED = 4
_NEARLY_PERFECT = 0.99
_WEBER = "By Weber's law, the difference needed grows as size to the power k = 1."


def _listed(domains: Iterable[str]) -> str:
    names = [_NOUNS.get(name, name) for name in domains]
    if len(names) > _MOST_NAMED:
        return f"{len(names)} of those tested"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _said(tables: Tables, question: str, answer: str) -> pd.DataFrame:
    """The verdicts with that answer, of those that have an effect."""
    found = rows(tables, "verdicts", question=question, answer=answer)
    return found.dropna(subset="effect")


def _code(tables: Tables) -> Iterator[str]:
    if len(yes := _said(tables, "learned", "yes")):
        yield (
            f"The model has learned an ordered code for {_listed(yes['domain'])}: values that "
            "differ more lie further apart inside it."
        )
    if len(no := _said(tables, "learned", "no")):
        yield f"It has learned no ordered code for {_listed(no['domain'])}."
    if len(unsure := _said(tables, "learned", "cannot_tell")):
        yield f"For {_listed(unsure['domain'])}, a learned code is neither shown nor ruled out."


def _scale(tables: Tables) -> Iterator[str]:
    if len(no := _said(tables, "compressive", "no")):
        yield f"The code for {_listed(no['domain'])} doesn't squeeze large values together."
    if len(yes := _said(tables, "compressive", "yes")):
        yield f"For {_listed(yes['domain'])} it squeezes large values together."
        words = {"yes": "is", "no": "is not", "cannot_tell": "may or may not be"}
        for answer, verb in words.items():
            found = _said(tables, "logarithmic", answer)
            if len(found := found[found["domain"].isin(yes["domain"])]):
                which = "That" if len(found) == len(yes) else f"For {_listed(found['domain'])} the"
                yield f"{which} scale {verb} the logarithm."


def _units(tables: Tables) -> Iterator[str]:
    if len(yes := _said(tables, "crosses_units", "yes")):
        yield f"The code for {_listed(yes['domain'])} converts between units."
    judged = rows(tables, "verdicts", question="crosses_units").dropna(subset="effect")
    if len(rest := judged[judged["answer"] != "yes"]):
        yield f"For {_listed(rest['domain'])}, all this is shown only within a unit."


def _ability(tables: Tables) -> Iterator[str]:
    able = rows(tables, "ability", answer="yes")
    if len(able):
        perfect = able["auc"].fillna(able["unbiased_accuracy"]) >= _NEARLY_PERFECT
        skills = []
        if not perfect.all():
            skills.append(f"can compare {_listed(able['domain'][~perfect])}")
        if perfect.any():
            skills.append(f"compares {_listed(able['domain'][perfect])} nearly perfectly")
        yield f"Asked the right way, it {', and '.join(skills)}."
    if len(unsure := rows(tables, "ability", answer="cannot_tell")):
        yield f"For {_listed(unsure['domain'])} it passed a pilot, but not on other pairs."
    if len(unable := rows(tables, "ability", answer="no")):
        yield f"It failed every task of comparing {_listed(unable['domain'])}."


def _choices(tables: Tables) -> Iterator[str]:
    if len(yes := _said(tables, "ratio_dependent", "yes")):
        yield (
            f"For {_listed(yes['domain'])}, how sure a choice is depends on the ratio of the two "
            "values, not on their difference."
        )
    if len(no := _said(tables, "ratio_dependent", "no")):
        yield f"For {_listed(no['domain'])}, choices follow the difference, not the ratio."
    fitted = rows(tables, "verdicts", question="webers_law").dropna(subset="effect")
    if len(fitted) > _MOST_NAMED:
        holds = (fitted["answer"] == "yes").sum()
        yield (
            f"{_WEBER} The median is {fitted['effect'].median():.2f}, and the law is established "
            f"in {holds} of {len(fitted)}."
        )
    elif len(fitted):
        row = fitted.iloc[0]
        rulings = {"yes": "so the law holds", "no": "so the law fails"}
        ruling = rulings.get(row["answer"], "and the law is neither established nor ruled out")
        yield (
            f"{_WEBER} For {_listed([row['domain']])}, k is {Estimate.of(row, 'effect'):z.2f}, "
            f"{ruling}."
        )
    if len(tasks := rows(tables, "psychophysics")):
        measured = tasks.drop_duplicates("domain")
        without = measured[measured["can_compare"] & ~measured["domain"].isin(fitted["domain"])]
        some_k = without["domain"].isin(tasks.dropna(subset="k")["domain"])
        if some_k.any():
            yield (
                f"For {_listed(without['domain'][some_k])} the tasks don't agree on a k, so "
                "Weber's law can't be judged."
            )
        if len(without := without[~some_k].dropna(subset="slope")):
            yield (
                f"For {_listed(without['domain'])} it is not reliably surer of far pairs than of "
                "close ones, so Weber's law can't be measured."
            )


def _cause(tables: Tables) -> Iterator[str]:
    if len(yes := _said(tables, "causal", "yes")):
        yield (
            f"Its answers use the code for {_listed(yes['domain'])}: writing another value into it "
            "moves them."
        )
        readers: dict[str, list[str]] = {}
        for each in used.findings(tables):
            if each.subject in set(yes["domain"]) and each.short != "cannot tell":
                readers.setdefault(each.short, []).append(each.subject)
        named = [f"{account} for {_listed(domains)}" for account, domains in readers.items()]
        if list(readers.values()) == [list(yes["domain"])]:
            named = list(readers)
        if named:
            yield f"What it reads is best described as {'; '.join(named[:_MOST_NAMED])}."
    if len(no := _said(tables, "causal", "no")):
        yield f"Its answers don't use a scale for {_listed(no['domain'])} at any layer tried."


_TOPICS: dict[str, tuple[Callable[[Tables], Iterator[str]], ...]] = {
    "code": (_code, _scale, _units),
    "choices": (_ability, _choices),
    "cause": (_cause,),
}


def analyse(run: Run, tables: Tables) -> Tables:
    if "verdicts" not in tables:
        return {}
    texts = {
        topic: " ".join(s for f in parts for s in f(tables)) for topic, parts in _TOPICS.items()
    }
    said = [(topic, text) for topic, text in texts.items() if text]
    nothing = [("none", "No verdict could be given. Each one's evidence says why.")]
    return {"summary": pd.DataFrame(said or nothing, columns=["topic", "text"])}


def findings(tables: Tables) -> Iterator[Finding]:
    for row in tables["summary"].itertuples():
        yield Finding("What does it do with magnitude?", row.topic, "", row.text)


def _panels(tables: Tables, domain: str) -> dict[str, Callable[[Axes], Axes]]:
    """The panels that a domain has results for, by title."""
    found: dict[str, Callable[[Axes], Axes]] = {}
    if len(rows(tables, "scale_line", domain=domain)):
        found["Its number line"] = partial(draw_number_line, tables=tables, domain=domain)
    if len(points := choices.best_curves(tables, domain)):
        found["How sure its choices are"] = partial(choices.margin_curves, points=points)
    if (
        len(accounts := rows(tables, "used_accounts", domain=domain))
        and accounts["match"].notna().any()
    ):
        found["The code that it uses"] = partial(used.used_by_layer, tables=tables, domain=domain)
    return found


@style.applied()
def figure(tables: Tables) -> style.Figure | None:
    """For the first of the domains with the most to show."""
    by_domain = {name: _panels(tables, name) for name in tables["verdicts"]["domain"].unique()}
    domain = max(by_domain, key=lambda name: len(by_domain[name]))
    if not (panels := by_domain[domain]):
        return None
    wide = "The code that it uses" in panels
    figure = style.Figure(figsize=(3.1 * len(panels) + 1.3 * wide + 0.4, 2.6), layout="constrained")
    axes = figure.subplots(1, len(panels), squeeze=False)[0]
    for ax, (title, draw) in zip(axes, panels.items(), strict=True):
        draw(ax).set_title(f"{title}: {_listed([domain])}", fontweight="bold")
        if not ax.get_legend():
            beside = (
                {"loc": "upper left", "bbox_to_anchor": (1, 1.03)}
                if wide and ax is axes[-1]
                else {}
            )
            ax.legend(fontsize=7.5, **beside)
    return figure


EXPERIMENT = Experiment(
    name="overview",
    part="opening",
    needs=tuple(each.EXPERIMENT for each in (verdicts, code, ability, choices, used)),
    analyse=analyse,
    tables=("summary",),
    findings=findings,
    sections=(
        Section(
            "The main results",
            "The number line places each value by its distances from the others. Under Weber's "
            "law, pairs of all sizes share one curve of sureness against the ratio. A code that "
            "the model uses reproduces the effect of editing the text when it is written in. "
            "Each of the three is drawn only if it could be measured.",
            table="summary",
            show=None,
            draw=figure,
        ),
    ),
)
