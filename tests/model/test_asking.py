"""The model is asked exactly what was meant, and the user can see what that was."""

import re

import numpy as np
import pytest

import tiny
import weber_mi as wm
from weber_mi.runs.settings import Settings

TEMPLATE = (
    "<s>{% for m in messages %}[{{ m.role }}]{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)
TOLD = {"system": "Be brief.", "turns": [("Is 3 or 8 larger?", "B")]}
QUESTION = "Which is larger: A) {a} or B) {b}?"


@pytest.fixture(scope="module")
def lm():
    tok = tiny.tokenizer()
    tok.chat_template = TEMPLATE
    return wm.wrap(tiny.network("llama", tok), tok)


def graded(question, **options):
    task = wm.Task(questions=question, pairs="graded", **options)
    return wm.comparisons("numerical", task).sample(2)


def plain(lm, text, *options):
    """log P(any of the options | text), from transformers."""
    ids = [lm.tokenizer.encode(part, add_special_tokens=False) for part in (text, *options)]
    hf = tiny.network("llama", lm.tokenizer)
    return np.logaddexp.reduce([tiny.teacher_forced(hf, ids[0], option) for option in ids[1:]])


@pytest.mark.parametrize(
    "question",
    [
        QUESTION,
        "Which is larger: A) {b} or B) {a}?",
        "Which is larger: B) {a} or A) {b}? Answer with A or B.",
        "Answer A or B. Which is larger?\nA. {b}\nB. {a}",
        "Which is larger: {b} (A) or {a} (B)?",
    ],
)
def test_the_key_follows_from_the_labels(question):
    for row in graded(question).table.itertuples():
        labelled = re.findall(r"([AB])[).] (\d[\d.]*)", row.prompt) or [
            pair[::-1] for pair in re.findall(r"([\d.]+) \(([AB])", row.prompt)
        ]
        larger = max(labelled, key=lambda pair: float(pair[1]))[0]
        assert (row.option_a if row.key == "A" else row.option_b)[0] == larger


def test_letters_are_scored_only_if_the_question_has_them():
    row = graded("Which is larger, {a} or {b}?").table.iloc[0]
    assert (row.option_a[0], row.option_b[0]) == (row.text_a, row.text_b)
    with pytest.raises(wm.InputError, match="lacks them"):
        graded("Which is larger, {a} or {b}?", answer="letter")
    with pytest.raises(wm.InputError, match="unclear which operand"):
        graded("Which is larger, {b} or {a}? Answer with A or B.")


def test_an_option_that_begins_the_other_is_refused_or_warned_of(lm):
    with pytest.raises(wm.NotApplicable, match="begins with the other"):
        lm.choose(graded("{a} to {b} is", options={"a_larger": "1", "b_larger": "10"}))
    with pytest.raises(wm.InputError, match="begins another"):
        lm.score("It is", ["1", "10"])
    short, long = lm.score("It is", [" 1", " 10"], overlap=True)[0]
    assert short == pytest.approx(plain(lm, "<s>It is", " 1"), abs=1e-4) and short > long
    # The longer spelling's probability is within the shorter's, and must not be added again.
    assert lm.score("It is", [[" 1", " 10"]]).item() == pytest.approx(short)


@pytest.mark.parametrize(
    ("chat", "options", "expected"),
    [
        (False, {}, "<s>{}\nAnswer:"),
        (False, {"cue": ""}, "<s>{}"),
        (False, TOLD, "<s>Be brief.\n\nIs 3 or 8 larger?\nAnswer: B\n\n{}\nAnswer:"),
        (
            True,
            TOLD,
            "<s>[system]Be brief.</s>[user]Is 3 or 8 larger?</s>[assistant]B</s>"
            "[user]{}</s>[assistant]",
        ),
    ],
)
def test_trials_hold_the_text_that_was_scored(lm, chat, options, expected):
    task = graded(QUESTION, **options)
    row = lm.choose(task, chat=chat).table.iloc[0]
    assert row.model_input == expected.format(row.prompt)
    assert row.logp_a == pytest.approx(plain(lm, row.model_input, "A", " A"), abs=1e-4)
    assert list(lm.capture(task, at="a", chat=chat).table.token) == list(task.table.text_a)
    if chat:
        assert lm.score(row.prompt, ["A"], chat=True, **TOLD) == pytest.approx(row.logp_a, abs=1e-4)


def test_a_run_and_check_give_each_task_the_system_prompt(command):
    tasks = Settings.of(domains=["years", "animals"], **TOLD).specs["animals"].tasks
    assert {task.system for task in tasks.values()} == {"Be brief."}
    status, printed = command("check", "--domain", "animals", "--simulations", 0, "--system", "Hi.")
    assert status == 0 and r"'Hi.\n\nWhich" in printed and r"\nAnswer:'" in printed


def test_a_trailing_space_belongs_to_the_option(lm):
    assert lm.score("It is ", ["A"]) == pytest.approx(plain(lm, "<s>It is", " A"), abs=1e-4)


def test_an_empty_thought_of_finished_replies_is_not_fed_to_the_model():
    tok = tiny.tokenizer()
    thought = "{% if m.role == 'assistant' %}<think></think>{% endif %}{{ m.content }}"
    tok.chat_template = TEMPLATE.replace("{{ m.content }}", thought)
    trials = wm.wrap(tiny.network("llama", tok), tok).choose(graded(QUESTION))
    assert trials.table.model_input.str.endswith("[assistant]").all()


def test_generation_stops_where_the_generation_config_says():
    tok, hf = tiny.tokenizer(), tiny.network()
    ids = tok("It cost 12", return_tensors="pt").input_ids
    new = hf.generate(ids, max_new_tokens=6, do_sample=False)[0, ids.shape[1] :].tolist()
    hf.generation_config.eos_token_id = [tok.eos_token_id, new[3]]
    assert wm.wrap(hf, tok).generate("It cost 12") == tok.decode(new[: new.index(new[3])])


def test_a_token_of_operand_b_gives_one_result_by_either_name(lm):
    task = graded(QUESTION)
    task = task.where(task.table.index == 0)
    axis = wm.fit_direction(lm.capture(wm.probes("numerical")), layer=1)
    index = int(lm.capture(task, at="b.last").table.position.item())
    named, counted = (lm.shift(task, axis, at=at, controls=0).table for at in ("b.last", index))
    assert named.drop(columns="at").equals(counted.drop(columns="at"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lm: lm.capture(wm.probes("years"), chat=True), "plain text"),
        (lambda lm: lm.capture(graded(QUESTION), sentence="B"), "likelihood"),
        (lambda lm: lm.generate("It is", amount=2), "direction"),
        (lambda lm: lm.score("It is", ["A"], turns=["Hello"]), "with its reply"),
        (lambda lm: wm.geometry(lm.capture(wm.probes("years")), permutations=10**7), "1,000,000"),
        (lambda lm: wm.behaviour(lm.choose(graded(QUESTION)), resamples=10**7), "1,000,000"),
    ],
)
def test_an_argument_does_something_within_its_limits_or_is_refused(lm, call, message):
    with pytest.raises(wm.InputError, match=message):
        call(lm)


@pytest.mark.slow
@pytest.mark.usefixtures("without_sections")
def test_a_run_asks_again_under_another_system_prompt(tmp_path):
    domain = wm.Domain(name="few", items=[1, 2, 4, 8, 16], questions=QUESTION)
    options = {"domains": [domain], "only": ["behaviour"], "resamples": 99}
    model = tiny.save(tmp_path / "model", tok=tiny.tokenizer())
    for system in (None, "Be brief."):
        run = wm.run(model, out=tmp_path / "run", **options, system=system)
        texts = wm.open_run(run.path)["trials/few/comparison"].table.model_input
        assert texts.str.startswith(f"<s>{system or 'Which'}").all()
