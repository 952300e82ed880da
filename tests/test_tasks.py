"""Tasks with their own options, tasks of two sentences, their pairs, and the pilot."""

import numpy as np
import pytest
import torch
from scipy.special import log_expit

import weber_mi as wm
from weber_mi.experiments import check
from weber_mi.experiments.choices import design
from weber_mi.experiments.shared import pilot
from weber_mi.hooks.model import LanguageModel
from weber_mi.stimuli import maps
from weber_mi.stimuli.cues import first_difference, solving_cues

OPTIONS = {"a_larger": "went down", "b_larger": "rose"}


def can_compare(run):
    return run.table("verdicts").query("question == 'can_compare'").answer.item()


@pytest.fixture(scope="module")
def lm(tiny_folder):
    return wm.load(tiny_folder, device="cpu")


def log_probability(lm, text, start):
    """Of `text[start:]`, from one plain pass over the whole text."""
    encoded = lm.encoder.encode(text)
    first = encoded.tokens_of(start, len(text)).start
    ids = torch.tensor([encoded.ids])
    logp = lm.model(ids)[0].log_softmax(-1)
    return sum(logp[i - 1, ids[0, i]].item() for i in range(first, ids.shape[1]))


@pytest.mark.parametrize(
    "template", ["It {word} from {a} to {b} today.", "From {a} it {word} to {b}."]
)
def test_two_sentences_are_scored_from_operand_b_on(lm, template):
    task = wm.comparisons("numerical", wm.Task(questions=template, options=OPTIONS, pairs="graded"))
    for row in lm.choose(task.sample(3)).table.itertuples():
        assert row.key == ("A" if row.value_a > row.value_b else "B")
        for word, ours in zip(OPTIONS.values(), (row.logp_a, row.logp_b), strict=True):
            before, after = template.format(word=word, a=row.text_a, b="|").split("|")
            expected = log_probability(lm, before + row.text_b + after, len(before))
            assert ours == pytest.approx(expected, abs=1e-3)


def test_a_sentence_is_continued_with_whole_options_and_without_a_chat(lm):
    own = wm.Task(questions="Compared with {b}, {a} ", options=OPTIONS)
    for row in lm.choose(wm.comparisons("temporal", own).sample(2)).table.itertuples():
        assert not row.chat and row.prompt[row.start_b : row.end_b] == row.text_b
        expected = log_probability(lm, f"{row.prompt} went down", len(row.prompt))
        assert row.logp_a == pytest.approx(expected, abs=1e-3)


def test_a_task_in_a_file_is_the_task_in_python(tmp_path):
    (tmp_path / "mine.toml").write_text(
        'items = [1, 2, 4, 8, 16, 32]\n[tasks.grew]\nquestions = "It {word} from {a} to {b}."\n'
        'options = { a_larger = "went down", b_larger = "rose" }\n'
        '[tasks.asked]\nquestions = "From {a} to {b}: up or down?"\n'
        'options = { a_larger = "down", b_larger = "up" }\n'
    )
    domain = wm.Domain.load(tmp_path / "mine.toml")
    assert domain.tasks["grew"] == wm.Task(questions="It {word} from {a} to {b}.", options=OPTIONS)
    assert [task.answer for task in domain.tasks.values()] == ["likelihood", "option"]
    domain.save(tmp_path / "mine.toml")
    assert wm.Domain.load(tmp_path / "mine.toml") == domain


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"questions": "{a} to {b} is", "options": ["down", "up"]}, "which option means what"),
        ({"questions": "{a} to {b} {word}.", "options": OPTIONS}, "must come before"),
        ({"questions": "It {word} from {a} to {b}."}, "as `options`"),
        (
            {"questions": "{a} to {b}", "options": {"a_larger": "up", "b_larger": "up a bit"}},
            "begins",
        ),
        ({"questions": "{a} to {b}", "options": OPTIONS, "asks": "smaller"}, "Drop `asks`"),
        ({"questions": "Which is quieter: A) {a} or B) {b}?"}, 'asks = "smaller"'),
        ({"questions": "Which is milder: A) {a} or B) {b}?"}, 'asks = "larger"'),
    ],
)
def test_an_unclear_task_is_refused_with_the_remedy(given, words):
    with pytest.raises(wm.InputError, match=words):
        wm.Task(**given)


@pytest.mark.parametrize("pairs", [-1, 2.5, "9"])
def test_a_sample_takes_a_count(pairs):
    with pytest.raises(wm.InputError, match="whole number"):
        wm.comparisons("years").sample(pairs)


def test_graded_pairs_set_each_shortcut_against_the_magnitude():
    numbers = wm.comparisons("numerical", "rose_fell").table.query("value_a > value_b")
    assert (numbers.text_a.str.len() < numbers.text_b.str.len()).sum() > 5
    close = numbers[numbers.value_a < 1.1 * numbers.value_b]
    places = [first_difference(a, b)[0] for a, b in zip(close.text_a, close.text_b, strict=True)]
    assert places.count(0) > 20 and places.count(1) > 20
    crossed = wm.comparisons("spatial", "rose_fell").table.query("format == 'crossed_units'")
    metres_win = crossed.text_a.str.contains("metres") == (crossed.key == "A")
    assert len(crossed) > 40 and 0.3 < metres_win.mean() < 0.7
    for domain in ("numerical", "temporal", "spatial"):
        assert not solving_cues(wm.comparisons(domain, "rose_fell").table)


def test_check_names_a_cue_that_alone_solves_a_task():
    cues = check.tasks(wm.Domain.load("spatial"), 42).set_index("task").iloc[:, -1]
    assert "numerals as displayed" in cues["cross_format"] and cues["cross_unit"] == "none"
    tens = wm.Domain(name="tens", items=[10**i for i in range(6)])
    assert "length (100%)" in check.tasks(tens, 42).iloc[0, -1]


def test_words_as_items_get_carriers_and_tasks_that_read_properly():
    masses = {"duck": 1, "owl": 1, "cat": 4, "dog": 20, "pig": 150, "cow": 650}
    domain = wm.Domain(name="farm", items=masses)
    assert all("came to" not in carrier for carrier in domain.carriers)
    table = wm.comparisons(domain, "compared_with").table
    assert (table.value_a != table.value_b).all() and len(table) == 2 * 14


def planted_run(folder, out, monkeypatch, gain, noise=0.3, **options):
    """A run in which each task is answered by the ratio, with `gain(task)` and a heavy bias."""

    def observer(self, task, chat=None):
        table = task.table
        errors = noise * np.random.default_rng(len(table)).standard_normal(len(table))
        odds = 9 + gain(task) * np.log(table.value_a / table.value_b) + errors
        scores = {"logp_a": log_expit(odds), "logp_b": log_expit(-odds), "chance": 0.5}
        return wm.Trials(table.assign(**scores, option_mass=1.0, entropy=0.1, valid=True))

    def mapped(self, task, values, **options):
        if "noise" in options:
            raise wm.NotApplicable("A planted observer has no activations to add noise to.")
        pairs, seed = options["pairs"], options["seed"]
        operands = maps.map_operands(task, values)
        sample = maps.map_pairs(operands.value.to_numpy(), pairs, seed).query("part != 'rest'")
        return observer(self, maps.on_pairs(task, operands, sample))

    monkeypatch.setattr(LanguageModel, "choose", observer)
    monkeypatch.setattr(LanguageModel, "comparison_map", mapped)
    return wm.run(str(folder), out=out, domains=["numerical"], only=["thresholds"], **options)


@pytest.mark.usefixtures("without_sections")
def test_the_core_wordings_decide_or_else_the_pilots_choice(tiny_folder, tmp_path, monkeypatch):
    gains = {"core": lambda t: 4 * t.likelihood, "other": lambda t: 4 * (t.task == "so_it_has")}
    core, other = (
        planted_run(tiny_folder, tmp_path / name, monkeypatch, gain, quick=True)
        for name, gain in gains.items()
    )
    said = core.table("verdicts").set_index("question")
    assert set(said.answer[["can_compare", "ratio_dependent", "webers_law"]]) == {"yes"}
    assert len(core.table("psychophysics")) == 10 and can_compare(core) == "yes"
    for key in [key for key in core.keys("choices") if key.details[-1] == "core"]:
        assert core[key].table.prompt.equals(other[key].table.prompt), "whatever the model"

    assert list(other.table("psychophysics").task) == ["so_it_has"]
    names = ("pilots/numerical/so_it_has", "choices/numerical/so_it_has")
    tried, further = (set(pilot.pair_names(other[name].table)) for name in names)
    least, greatest = pilot.ratio_range(other, "numerical")
    assert not tried & further and least < np.exp(0.6745 * 0.3 / 4) < greatest
    ratios = other["choices/numerical/so_it_has/core"].table.eval("value_a / value_b")
    assert ratios.max() > 20 and abs(ratios - 1).min() < 0.01


@pytest.fixture
def small_full_design(monkeypatch):
    monkeypatch.setattr(design, "FULL", design.Counts(60, 160, 2, 20, 20, 1, 80, 150, 9))
    monkeypatch.setattr(design, "core_wordings", lambda run, domain: ["total", "crowd", "index"])
    monkeypatch.setattr(pilot, "WORDINGS", 0)


@pytest.mark.usefixtures("without_sections", "small_full_design")
def test_a_full_run_asks_an_exact_model_about_longer_numbers(tiny_folder, tmp_path, monkeypatch):
    run = planted_run(tiny_folder, tmp_path, monkeypatch, lambda t: 1.0 * t.likelihood, noise=0)
    row = run.table("verdicts").set_index("question").loc["webers_law"]
    longer = run.table("errors").set_index("stimuli").loc["longer"]
    assert row.answer == "no" and row.in_words == "exact to 8 digits"
    assert longer.smallest >= 1000 and longer.largest > 10**7


@pytest.mark.usefixtures("without_sections", "small_full_design")
def test_the_longer_numbers_decide_if_they_have_a_k(tiny_folder, tmp_path, monkeypatch):
    run = planted_run(tiny_folder, tmp_path, monkeypatch, lambda t: 1.0 * t.likelihood, noise=5e-4)
    row = run.table("verdicts").set_index("question").loc["webers_law"]
    assert run.table("errors").set_index("stimuli").faultless["core"]
    assert row.effect_low < 1 < row.effect_high and run.table("thresholds")["size"].min() > 999


@pytest.mark.usefixtures("without_sections", "small_full_design")
def test_a_full_run_asks_more_pairs_near_the_threshold(tiny_folder, tmp_path, monkeypatch):
    run = planted_run(tiny_folder, tmp_path, monkeypatch, lambda t: 1.0 * t.likelihood, noise=0.02)
    near = run["choices/numerical/total/threshold"].table
    assert 0.005 < abs(np.log(near.value_a / near.value_b)).median() < 0.04
    assert run.table("errors").query("stimuli == 'core'").pairs.item() > 3 * 160


@pytest.mark.usefixtures("without_sections")
def test_a_pilot_passed_by_luck_is_no_yes(tiny_folder, tmp_path, monkeypatch):
    def lucky(task):
        return 9 * (task.task == "so_it_has" and len(task) == 2 * pilot.QUICK_PAIRS)

    run = planted_run(tiny_folder, tmp_path, monkeypatch, lucky, quick=True)
    assert pilot.able_tasks(run, "numerical") == ["so_it_has"]
    assert can_compare(run) == "no"
