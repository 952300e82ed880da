"""Refuse to pool rows over a column that may tell observers or conditions apart."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import kruskal

from weber_mi.core.errors import InputError, unknown
from weber_mi.files.columns import INDEX_LEVEL, MISSING, Table

_OUTCOMES = re.compile(
    r"\b(rt|latency|elapsed|onset|started|stopped|confidence|rating|err|error|corr|correct|acc"
    r"|accuracy|score|keys?|response|reply|choice|logp|tokens?|finish reason|notes?|comments?"
    r"|remarks?)( m?s| sec| [ab])? ?$"
)
"""How a header ends if its column records how a trial went, and so labels no group."""
_REPEATS = re.compile(
    r"\b(trials?|blocks?|reps?|repeats?|repetition|replicate|samples?|draw|seed|runs?|session|day"
    r"|date|time|duration|index|n|order|side|position|loop|row)\b"
)
"""Columns that count the repeats of one observer, whose answers should be alike throughout."""
_SIGNIFICANCE = 1e-4
_SHORTEST_RUN = 4


def require_one_population(
    given: Table, rows: pd.DataFrame, stimulus: Sequence[str], pool: str | Sequence[str]
) -> None:
    """Refuse a table in which an unused column may label groups, unless it is in `pool`.

    Args:
        given: The table, read with its other columns.
        rows: Its rows, with `domain`, `task`, the `stimulus` and the answer as a number, `score`.
        stimulus: The columns that tell one stimulus from another.
        pool: The headers over which the user has asked to pool.
    """
    pool = [pool] if isinstance(pool, str) else pool
    others = given.unused()
    for header in pool:
        if header not in {name for name, _ in others}:
            raise unknown("column to pool over:", header, [name for name, _ in others])
    rows = rows.reset_index(drop=True)
    rows = rows.assign(stimulus=rows.groupby(list(stimulus)).ngroup())
    for header, cells in others:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_\d]+", " ", header).lower()
        if header in pool or _OUTCOMES.search(words) or len(set(cells)) < 2:
            continue
        labelled = rows.assign(level=cells)[[cell.lower() not in MISSING for cell in cells]]
        for _, own in labelled.groupby(["domain", "task"], sort=False):
            # An index with repeated labels was put there to tell its parts apart.
            if header.startswith(INDEX_LEVEL):
                is_label = 1 < own["level"].nunique() < len(own)
            else:
                is_label = _divides_into_groups(own)
            if is_label and (not _REPEATS.search(words) or _answers_differ(own)):
                first, second = own["level"].unique()[:2]
                raise InputError(
                    f"{given.source}: the column {header!r} divides the rows into groups, such as "
                    f"{first[:30]!r} and {second[:30]!r}. To analyse them apart, say --column "
                    f"observer={header} or --column condition={header}. To pool them, say --pool "
                    f'{header}. (In Python, columns={{"observer": "{header}"}} or '
                    f'pool=["{header}"].)'
                )


def _divides_into_groups(rows: pd.DataFrame) -> bool:
    """Say whether each level has most of the stimuli, or is a run of rows like a file of its own.

    A property of the stimulus, such as its ratio or its key, does neither.
    """
    levels = rows["level"].nunique()
    stimuli = rows["stimulus"].nunique()
    if not 1 < levels <= len(rows) / 2:
        return False
    # Feedback that only says whether the answer was right is an outcome.
    is_feedback = levels == rows["score"].nunique() == len(rows.groupby(["level", "score"])) == 2
    if is_feedback and (rows["level"] != rows["level"].shift()).sum() > levels:
        return False
    combinations = len(rows.drop_duplicates(["level", "stimulus"]))
    if combinations > levels * stimuli / 2:
        return True
    one_level_per_stimulus = combinations == stimuli
    stimuli_repeat = stimuli <= len(rows) / 2
    if one_level_per_stimulus and stimuli_repeat:
        return False
    runs = (rows["level"] != rows["level"].shift()).sum()
    return runs == levels and len(rows) >= _SHORTEST_RUN * levels


def _answers_differ(rows: pd.DataFrame) -> bool:
    """Test whether the answers to the same stimuli depend on the level (Kruskal-Wallis)."""
    rows = rows.dropna(subset="score")
    by_stimulus = rows.groupby("stimulus")["score"]
    ranks = (by_stimulus.rank() - 0.5) / by_stimulus.transform("size")
    groups = [np.asarray(own) for _, own in ranks.groupby(rows["level"])]
    return len(groups) > 1 and ranks.nunique() > 1 and kruskal(*groups).pvalue < _SIGNIFICANCE
