"""Make docs/atlas.md and its figures: python atlas/make.py [RUN...]

Each RUN is a run of atlas/full.toml or quick.toml, or one that `weber-mi reproduce` wrote. Its
small tables are first copied to atlas/runs or atlas/paper. The page is drawn from those alone.
"""

import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from jinja2 import Template

import weber_mi as wm
from weber_mi.core.tables import Tables, rows
from weber_mi.experiments.choices.figures import errors_figure
from weber_mi.experiments.choices.kinds import named
from weber_mi.experiments.overview import overlaid
from weber_mi.figures import style
from weber_mi.report.first_screen import in_words
from weber_mi.report.trends import count_in_words
from weber_mi.runs.outputs import table_files, write

HERE = Path(__file__).parent
DOMAIN = "numerical"
REFERENCE = "gpt2"
KEPT = (
    "verdicts",
    "errors",
    "kinds",
    "noise",
    "thresholds",
    "error_map",
    "scale_line",
    "scale_ranges",
    "influences",
)
COLUMNS = {
    "logarithmic": "Is the representation logarithmic?",
    "can_compare": "Can it compare two numbers?",
    "ratio_dependent": "Does confidence follow the ratio?",
    "webers_law": "Do errors follow Weber's law?",
}
DASH = "\N{EN DASH}"


def keep(run: wm.Run, atlas: Path) -> None:
    """Copy a run without its cache. Of the paper's models, only our verdicts are kept."""
    published = bool(run.manifest.imported_from)
    wanted = KEPT[:3] if published else KEPT
    names = [name for name in wanted if f"tables/{name}.csv" in run.manifest.outputs]
    tables = {name: run.table(name).query("domain == @DOMAIN").round(6) for name in names}
    tables["hypotheses"] = run.table("hypotheses")
    folder = atlas / ("paper" if published else "runs") / run.manifest.model.label
    files = table_files(tables)
    shutil.rmtree(folder, ignore_errors=True)
    bare = {"measurements": {}, "owners": {}, "analysis": None, "outputs": write(folder, files)}
    manifest = run.manifest.model_copy(update=bare).model_dump_json(indent=2)
    (folder / "manifest.json").write_text(manifest + "\n", "utf-8")


def table_rows(tables: Tables, marks: Mapping[str, str]) -> list[list[str]]:
    """For each model, its name, size and mark, and the cells of its grid."""
    verdicts = tables["verdicts"].assign(cell=in_words(tables["verdicts"]))
    cells = verdicts.set_index(["model", "question"])["cell"]
    lines = []
    for model in tables["models"].itertuples():
        size = count_in_words(model.parameters) if pd.notna(model.parameters) else "7-8B"
        lines.append(
            [
                f"**{Path(model.id).name}** ({size}, {marks[model.model]})",
                *(cells[model.model, q] for q in COLUMNS),
            ]
        )
    return lines


def design_of(run: wm.Run) -> str:
    design = "quick run" if run.settings.quick else "full run"
    return f"{design} of `{run.manifest.model.revision[:8]}`"


def in_noise(tables: Tables) -> list[list[str]]:
    """List each model's exponent under noise at its middle layer, with its controls."""
    verdicts = rows(tables, "verdicts", question="webers_law_in_noise").set_index("model")
    rulings = in_words(verdicts).str.partition(":")[0]
    lines = []
    for _, row in tables["noise"].drop_duplicates("model").iterrows():
        estimates = [wm.Estimate.of(row, name) for name in ("k_noise", "k_within", "k_margins")]
        exponents = [DASH if pd.isna(k.value) else f"{k:z.2f}" for k in estimates]
        lines.append(
            [row.model, row.layer, f"{row.error_rate:.1%}", *exponents, rulings[row.model]]
        )
    return lines


def published_errors(tables: Tables) -> list[list[str]]:
    """For each of the paper's models and tasks, the exponent from errors, or else the bound."""
    names = tables["models"].set_index("model")["id"].map(lambda name: Path(name).name)
    lines = []
    for _, row in tables["errors"].iterrows():
        if pd.notna(row.k_errors):
            result = f"k = {wm.Estimate.of(row, 'k_errors'):z.1f}"
        elif pd.notna(row.biased_format):
            side = "smaller" if row.favours_format else "larger"
            result = f"no k: in {row.format_errors} errors, the {side} value is {row.biased_format}"
        elif pd.notna(row.largest_fraction):
            result = f"a Weber fraction below {row.largest_fraction:.1%}"
        else:
            continue
        task = "cross_format" if row.stimuli == "core" else row.stimuli
        errors = f"{row.errors:,} of {row.judgements:,}"
        lines.append([names[row.model], f"`{task}`", errors, result])
    return lines


def failures(tables: Tables) -> list[list[str]]:
    """List the kinds of pair that each model's verdicts name."""
    names = tables["models"].set_index("model")["id"].map(lambda name: Path(name).name)
    lines = []
    for model, kinds in tables["kinds"].groupby("model", sort=False):
        for kind in named(kinds).itertuples():
            both = kind.accuracy_both_orders
            shares = [f"{kind.accuracy:.0%}", DASH if pd.isna(both) else f"{both:.0%}"]
            lines.append([names[model], kind.kind, f"{kind.pairs:,}", *shares, kind.example])
    return lines


def draw(atlas: Path, docs: Path) -> None:
    runs = [wm.open_run(folder) for folder in sorted((atlas / "runs").iterdir())]
    runs.sort(
        key=lambda run: (run.manifest.model.architecture.split()[0], run.manifest.model.parameters)
    )
    ours = wm.compare(runs, reference=REFERENCE)
    paper = wm.compare(sorted((atlas / "paper").iterdir()))
    tables = ours.tables()
    shown = tables["model_effects"]["question"].isin(["logarithmic", "can_compare"])
    few = wm.Differences(
        ours.table, {**tables, "model_effects": tables["model_effects"][shown]}, [], []
    )
    one = {name: rows(tables, name, model=REFERENCE) for name in ("error_map", "thresholds")}
    figures = {"errors": errors_figure(one), "overlaid": overlaid(tables), "effects": wm.plot(few)}
    write(docs, {f"atlas/{name}.png": style.encoded(f, "png") for name, f in figures.items()})
    tests = ours.table[ours.table["question"].isin(["compressive", "can_compare"])]
    tests = tests.assign(
        cell=[f"{wm.Estimate.of(row, 'difference'):+z.2f}" for _, row in tests.iterrows()]
    )
    tests = tests.pivot_table("cell", "model", "question", "first", sort=False).fillna(DASH)
    designs = {run.manifest.model.label: design_of(run) for run in runs}
    not_ours = dict.fromkeys(paper.tables()["models"]["model"], "the paper's data")
    page = Template((atlas / "page.md").read_text("utf-8"), trim_blocks=True).render(
        headings=COLUMNS.values(),
        lines=[*table_rows(tables, designs), *table_rows(paper.tables(), not_ours)],
        noise=in_noise(tables),
        failures=[*failures(tables), *failures(paper.tables())],
        tests=tests.iterrows(),
        published=published_errors(paper.tables()),
    )
    (docs / "atlas.md").write_text(page + "\n", "utf-8")


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        keep(wm.open_run(folder), HERE)
    draw(HERE, HERE.parent / "docs")
