"""The paper's Figure 6."""

from weber_mi.core.tables import Tables
from weber_mi.figures import style

NAME = "figure_6_corpus"
_CURVES = (
    ("power", "likelihood", style.BLUE, "-"),
    ("power", "least_squares", style.GREEN, "--"),
    ("exponential", "likelihood", style.ORANGE, ":"),
)


@style.applied()
def figure(tables: Tables) -> style.Figure:
    figure, ((left, right),) = style.grid("Integers in text", 1, 2)
    figure.set_size_inches(7.5, 3.8)
    counts = tables["corpus_counts"]
    fits = tables["corpus_fits"].set_index(["law", "method"])
    seen = counts[counts["count"] > 0]
    left.scatter(seen["value"], seen["share"], s=5, color=style.GREY, linewidths=0)
    for law, method, colour, dashes in _CURVES:
        label = f"{law} by {method.replace('_', ' ')}: {fits.loc[(law, method), 'parameter']:.3g}"
        curve = counts[f"{law}_{method}"]
        left.plot(counts["value"], curve, color=colour, linestyle=dashes, label=label)
    left.set(xlabel="integer", ylabel="share of mentions")
    left.set(xlim=(0.8, 1250), ylim=(seen["share"].min() / 2, seen["share"].max() * 3))
    style.log_axis(left, "x")
    style.log_axis(left, "y")

    digits = tables["benford"]
    right.bar(digits["digit"], digits["share"], color=style.SKY, label="observed")
    right.plot(digits["digit"], digits["benford"], "o", color="black", label="Benford's law")
    right.set(xlabel="leading digit", ylabel="share of mentions", xticks=digits["digit"])
    return style.legend_below(figure)
