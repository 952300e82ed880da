"""The raw distances and trials in the paper's repository, as ordinary measurements.

No statistic is copied. The paper's records leave out some of a trial's design, such as its values
in base units, so each is joined by its pair number to the task that our generator makes.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from scipy.special import logit

from weber_mi.core.activations import Distances
from weber_mi.core.errors import InputError
from weber_mi.core.tabular import Steering, Trials
from weber_mi.stimuli.comparisons import comparisons
from weber_mi.stimuli.domain import PAPER_DOMAINS
from weber_mi.stimuli.probes import probes

QWEN_FOLDER = "results/exploratory/qwen25_7b"
_TASKS = {"B1": "cross_format", "B2": "arithmetic", "B3": "contextual"}
_ONE_ORDER = "The paper asked each pair in one order only."
_DOUBLE_BOS = "The paper's chat prompts began with two BOS tokens, to an unknown effect."
_FIRST_TOKEN = "On the numerical symbolic task, the paper scored only each number's first token."
MISPLACED = (
    "The paper's steering reached the token before the operand's last, one layer after the one at "
    "which the direction was fitted. Its effects are not those of the intended intervention."
)


@dataclass(frozen=True)
class PaperModel:
    folder: str
    alias: str
    architecture: str
    chat: bool
    digits_per_token: int
    notes: tuple[str, ...]


_CHAT_NOTES = (_ONE_ORDER, _DOUBLE_BOS, _FIRST_TOKEN)
_UNLABELLED = "The base model's prompts asked for A or B without labelling the operands."
MODELS = (
    PaperModel("llama_instruct", "llama", "llama 32x4096", True, 3, _CHAT_NOTES),
    PaperModel("mistral_instruct", "mistral", "mistral 32x4096", True, 1, _CHAT_NOTES),
    PaperModel("llama_base", "llama-base", "llama 32x4096", False, 3, (_ONE_ORDER, _UNLABELLED)),
    PaperModel("qwen25_7b", "qwen", "qwen2 28x3584", True, 1, (_ONE_ORDER,)),
)


def measurements(repo: Path, model: PaperModel) -> dict[str, Any]:
    """Read each measurement that the repository has a file for, under its name in a run."""
    by_name: dict[str, Any] = {}
    for domain in PAPER_DOMAINS:
        path = repo / "results/paradigm_a" / model.folder / domain / "pairwise_distances.npz"
        if path.exists():
            with explained(path):
                by_name[f"distances/{domain}"] = _distances(path, domain, model)
    for domain, path, task in _trial_files(repo, model):
        if path.exists():
            with explained(path):
                by_name |= dict(_trials(read_json(path), domain, task, model))
    by_name |= dict(_steering(repo, model))
    return by_name


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, EOFError, BadZipFile) as error:
        raise InputError(
            f"{path} is not in the paper's format ({type(error).__name__}: {error}). Restore it "
            "from the paper's repository, or remove it to leave its claims unchecked."
        ) from error


def _distances(path: Path, domain: str, model: PaperModel) -> Distances:
    items = probes(domain).items
    with np.load(path, allow_pickle=False) as file:
        both = np.stack([file["cosine"], file["euclidean"]]).astype(float)
    if both.shape[2:] != (len(items) * (len(items) - 1) // 2,) or not np.isfinite(both).all():
        raise ValueError(f"expected finite distances between {len(items)} magnitudes")
    tokens = -(-items["text"].str.len() // model.digits_per_token)
    items = items.assign(n_tokens=tokens if domain == "numerical" else np.nan)
    cosine, euclidean = np.where(both < 1e-12, 0, both)
    return Distances(cosine, euclidean, items, domain, model.folder)


def _trial_files(repo: Path, model: PaperModel) -> Iterator[tuple[str, Path, str | None]]:
    if model.alias == "qwen":
        yield "numerical", repo / QWEN_FOLDER / "paradigm_b1_crossformat.json", "B1"
        yield "numerical", repo / QWEN_FOLDER / "paradigm_b_numerical.json", "SYMBOLIC"
    for domain in PAPER_DOMAINS:
        for name in ("paradigm_b_raw.json", "paradigm_b_b2b3_raw.json"):
            yield domain, repo / "results/paradigm_b" / model.folder / domain / name, None


def _trials(
    content: Any, domain: str, label: str | None, model: PaperModel
) -> Iterator[tuple[str, Trials]]:
    records = pd.DataFrame(content["items"] if label else content)
    for kind, part in (records.assign(task_type=label) if label else records).groupby("task_type"):
        # These ask for a number but record the scores of A and B. Another file has the numbers'.
        if (domain, kind) == ("numerical", "symbolic_control"):
            continue
        task = _TASKS.get(kind, "symbolic")
        part = part.dropna(axis=1, how="all").reset_index(drop=True)
        design = _design(domain, task, part.get("pair_id"), len(part))
        table = design.assign(**_keys(part, design), **_scores(part), chat=model.chat, chance=0.5)
        # Qwen's records have no prompts. An unknown prompt must not pass for an identical one.
        table["prompt"] = part.get("prompt", "(not published)")
        yield f"trials/{domain}/{task}", Trials(table.drop(columns=["start", "end"]))


def _design(domain: str, task: str, pair_ids: pd.Series | None, n: int) -> pd.DataFrame:
    table = comparisons(domain, task).table.query("order == 0").reset_index(drop=True)
    if pair_ids is None and n != len(table):
        raise ValueError(f"expected all {len(table)} trials, since they have no pair numbers")
    pairs = range(n) if pair_ids is None else pair_ids.str[4:].astype(int)
    return table.loc[pairs].reset_index(drop=True)


def _keys(records: pd.DataFrame, design: pd.DataFrame) -> dict[str, Any]:
    """Read the published key as a letter. A key that is an operand means that operand's letter."""
    number = pd.to_numeric(records["correct_answer"], errors="coerce")
    key = records["correct_answer"].mask(number == design["value_a"], "A")
    key = key.mask(number == design["value_b"], "B")
    if (key != design["key"]).any():
        raise ValueError(f"{(key != design['key']).sum()} keys don't follow from their pairs")
    if "first_logit" in records:
        return {"key": key}
    return {"key": key, "option_a": [("A", " A")] * len(key), "option_b": [("B", " B")] * len(key)}


def _scores(records: pd.DataFrame) -> dict[str, Any]:
    """Read probabilities over the whole vocabulary where they were kept, and else two-way ones."""
    columns = [("a_logit", "b_logit"), ("first_logit", "second_logit"), ("logit_a", "logit_b")]
    a, b = next((records[a], records[b]) for a, b in columns if a in records)
    two_way = {"logp_a": a - np.logaddexp(a, b), "logp_b": b - np.logaddexp(a, b)}
    unknown = pd.Series(pd.NA, records.index, "boolean")
    if "logit_a" in records:
        return two_way | {"option_mass": np.nan, "entropy": np.nan, "valid": unknown}
    if "first_logit" in records:
        return two_way | {"option_mass": np.nan, "entropy": records["entropy"], "valid": unknown}
    mass = records["a_prob"] + records["b_prob"]
    # The base model's file normalises over the two letters.
    known = (mass - 1).abs().max() > 1e-5
    return {name: logp + np.log(mass) for name, logp in two_way.items()} | {
        "option_mass": mass if known else np.nan,
        "entropy": records["entropy"],
        "valid": records["is_valid_answer"],
    }


def _steering(repo: Path, model: PaperModel) -> Iterator[tuple[str, Steering]]:
    folder = repo / "results/paradigm_d"
    anchors: dict[int, float] = {}
    if (path := folder / f"{model.alias}_numerical_paradigm_d_results.json").exists():
        with explained(path):
            content = read_json(path)
            anchors[content["best_layer"]] = content["anchor_projection"]
            yield from _steered("symbolic", content["best_layer"], content["prompts"], anchors)
    if (path := folder / f"{model.alias}_e5_b1_patching_results.json").exists():
        with explained(path):
            for layer in read_json(path)["layers"].values():
                yield from _steered("cross_format", layer["layer"], layer["prompts"], anchors)


def _steered(
    task: str, layer: int, prompts: list[dict[str, Any]], anchors: dict[int, float]
) -> Iterator[tuple[str, Steering]]:
    """Only the probe layer's anchor was published, so elsewhere the push is unknown."""
    texts = comparisons("numerical").table.query("order == 0")["prompt"].to_numpy()
    rows = []
    for record in prompts:
        key = record.get("correct_answer") or record["correct"]
        side = {"A": 1, "B": -1}[key]
        operands = f"{record.get('first_presented')} or {record.get('second_presented')}"
        prompt = texts[int(record["pair_id"][4:])] if "pair_id" in record else operands
        gap = anchors.get(layer, np.nan) - record["proj_first_mag"]
        # Each is a direction, its control's number, the dose, the result and the full push.
        conditions = []
        for dose, result in record["magnitude_direction"].items():
            conditions.append(("ridge", -1, float(dose), result, gap))
        for control, result in record["random_directions"].items():
            conditions.append(("ridge", int(control), 1.0, result, gap))
        for dose, result in (record.get("pca_direction") or {}).items():
            conditions.append(("pc1", -1, float(dose), result, np.nan))
        for direction, control, dose, result, full_push in conditions:
            rows.append(
                {
                    "pair": record["index"],
                    "prompt": prompt,
                    "key": key,
                    "direction": direction,
                    "control": control,
                    "dose": dose,
                    "push": dose * full_push,
                    "logit_before": side * logit(record["p_correct_baseline"]),
                    "logit": side * logit(result["p_correct"]),
                }
            )
    table = pd.DataFrame(rows).assign(
        domain="numerical", task=task, order=0, favours=1, layer=layer
    )
    for method, part in table.groupby("direction", sort=False):
        yield f"steering/numerical/{task}/{method}/{layer}", Steering(part.reset_index(drop=True))
