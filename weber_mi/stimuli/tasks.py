"""The ways of asking a model to compare two magnitudes, as a domain's file gives them."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from weber_mi.files.specs import Spec
from weber_mi.stimuli.conversation import EarlierTurns, Message
from weber_mi.stimuli.designs import (
    LONGEST_SENTENCE,
    MOST_PAIRS,
    Sentences,
    Size,
    plain,
    with_slots,
)
from weber_mi.stimuli.listed_pairs import ListedPairs
from weber_mi.stimuli.phrasing import has_letters, require_clear_labels, require_upwards

Ratio = Annotated[float, Field(gt=1, le=1e6)]
_ALTERNATIVES = re.compile(
    r"(?i)\{[ab]\}[^.?{]{0,20}\s(or|vs\.?|versus) [^\w\s]?\{[ab]\}"
    r"|\bof [^\w\s]?\{[ab]\}[^.?{]{0,20}\sand [^\w\s]?\{[ab]\}"
)
"""The operands themselves, offered as the two answers: "{a} or {b}"."""
_OTHER_REPLIES = re.compile(
    r"(?i)\b(yes|true|false|first|second(?= one| number| value)|former|latter|left|letter"
    r"|option|position|index|symbol|sign|[0-2] (or|for|if))\b"
)
"""Words of an instruction to reply with something else."""
_WITH_OPTIONS = ("option", "continuation", "likelihood")


class PairDesign(Spec):
    """The paper's way of drawing pairs: `per_cell` of them for each baseline and ratio.

    The first `jittered` of a cell vary by 15%. Without `baselines`, five are spread over the items'
    range.
    """

    baselines: tuple[Size, ...] = ()
    ratios: tuple[Ratio, ...] = Field(min_length=1)
    per_cell: int = Field(30, ge=1)
    jittered: int = MOST_PAIRS
    whole_numbers: bool = False
    seed_offset: int = 0

    @model_validator(mode="after")
    def _not_too_many(self) -> Self:
        if (len(self.baselines) or 5) * len(self.ratios) * self.per_cell > MOST_PAIRS:
            raise ValueError(f"That makes over {MOST_PAIRS:,} pairs. Lower `per_cell`.")
        return self


class GradedDesign(Spec):
    """`count` pairs whose sizes and ratios are both spread evenly on a log scale.

    Their numerals lie from `low` to `high`. Both operands of a pair are in the same one of `units`,
    except in those pairs that are there to set the unit against the numeral.
    """

    low: int = Field(10, ge=1)
    high: int = Field(999, lt=10**6)
    ratios: tuple[Ratio, Ratio] = (1.02, 3)
    count: int = Field(400, ge=10, le=MOST_PAIRS)
    units: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if not self.ratios[0] < self.ratios[1] <= self.high / self.low / 2:
            raise ValueError(
                "`ratios` are the least and the greatest, and `high` must be at least twice the "
                "greatest times `low`. Widen the numerals, or narrow the ratios."
            )
        return self


class Options(Spec):
    """A task's own answers: the one that is right if `{a}` is larger, and the one if `{b}` is."""

    a_larger: Annotated[str, AfterValidator(plain)]
    b_larger: Annotated[str, AfterValidator(plain)]

    @model_validator(mode="before")
    @classmethod
    def _named(cls, given: Any) -> Any:
        if isinstance(given, list | tuple | str):
            raise ValueError(
                'Say which option means what: options = { a_larger = "down", b_larger = "up" }.'
            )
        return given

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        shorter, longer = sorted((self.a_larger.split(), self.b_larger.split()), key=len)
        if longer[: len(shorter)] == shorter:
            raise ValueError(
                "One option is empty, or the other begins with it, so it would always be the "
                "likelier. Give two that differ in a word."
            )
        return self


class SteeringDesign(Spec):
    """How a task is steered: the anchor, a question to use instead, and whether at all layers."""

    towards: Literal["largest", "smallest"] = "largest"
    question: Annotated[str, AfterValidator(lambda q: with_slots(q, "{a}", "{b}"))] | None = None
    by_layer: bool = False


class Task(Spec):
    """A way of asking which of two magnitudes, the operands `{a}` and `{b}`, is larger.

    Args:
        questions: One or more templates. Each pair gets one of them.
        answer: How the model answers. "letter" is A or B, "operand" is the operand itself, and
            "later_year" is any year after `{a}`. With `options`, it is "likelihood" if the template
            has a `{word}`, "option" if it has a question mark, and otherwise "continuation".
            Without, it is "letter" if the template labels the operands A and B, and "operand" if it
            offers "{a} or {b}". Any other template must state it.
        asks: Whether a letter or an operand should name the "larger" or the "smaller". It must be
            given unless the template plainly asks for the larger, in English.
        wording: How drawn values are written: by default in the domain's units, if it has any. It
            may be a function from a value to its text, which one operand of each pair then gets.
        seed_offset: Added to the seed, so that tasks draw different templates and formats.
        pairs: Replaces the domain's pairs. "graded" stands for the domain's graded design. Or list
            your own, such as `[(9.11, 9.9), ("2.50", "2.6")]`.
        steering: Has the paper's steering run on this task.
        options: Your own answers, as `{"a_larger": ..., "b_larger": ...}`. They reply to a
            question or continue a sentence. Or they fill `{word}`, and the model's choice is the
            sentence in which `{b}`, and what follows it, is likelier.
        optional: A run asks it beyond the pilot only if the verdicts are to rest on it.
        piloted: False for one more wording of a likelihood task, which a run asks along with the
            others, without a pilot of its own.
        sample: The most pairs that a run asks, spread evenly over the baselines and ratios. By
            default it asks them all.
        system: A system prompt. Without a chat template, it is the text's first paragraph.
        turns: Earlier turns, as pairs of what the user said and what the model replied.
        cue: What follows a question that is not in a chat template. By default it is a line with
            "Answer:". Give "" for nothing.
        reply: The beginning of the model's reply, such as "The larger number is". The options
            follow it.

    Example:
        >>> task = wm.Task(
        ...     questions="The crowd {word} from {a} to {b}.",
        ...     options={"a_larger": "shrank", "b_larger": "grew"},
        ...     pairs="graded",
        ... )
        >>> trials = lm.choose(wm.comparisons("numerical", task).sample(5))
    """

    questions: Sentences
    answer: Literal["letter", "operand", "later_year", "option", "continuation", "likelihood"] = (
        "letter"
    )
    asks: Literal["larger", "smaller"] = "larger"
    wording: str | Callable[[float], str] | None = None
    seed_offset: int = 0
    pairs: PairDesign | Literal["graded"] | ListedPairs | None = None
    steering: SteeringDesign | None = None
    options: Options | None = None
    optional: bool = False
    piloted: bool = True
    sample: PositiveInt | None = None
    system: Message | None = None
    turns: EarlierTurns = ()
    cue: Annotated[str, AfterValidator(lambda cue: plain(cue, allowed="\n"))] | None = None
    reply: Annotated[str, AfterValidator(lambda text: plain(text, LONGEST_SENTENCE, "\n"))] = ""

    @property
    def context(self) -> str:
        """The texts of the system prompt and the earlier turns."""
        return "\n".join([self.system or "", *(text for turn in self.turns for text in turn)])

    @property
    def template(self) -> str:
        """The first of the `questions`, with both words of a likelihood task: "rose/fell"."""
        words = f"{self.options.b_larger}/{self.options.a_larger}" if self.options else ""
        return self.questions[0].replace("{word}", words)

    @property
    def continuation(self) -> bool:
        """Whether the prompts are sentences rather than questions, and so get no chat template."""
        return self.answer in ("later_year", "continuation", "likelihood")

    @model_validator(mode="before")
    @classmethod
    def _with_answer(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "answer" in given:
            return given
        text = str(given.get("questions"))
        if given.get("options") is None:
            return given | _without_options(given)
        if "{word}" in text:
            return given | {"answer": "likelihood"}
        asked = re.search("[?\N{FULLWIDTH QUESTION MARK}]", text)
        return given | {"answer": "option" if asked else "continuation"}

    @model_validator(mode="after")
    def _has_slots(self) -> Self:
        if (self.answer in _WITH_OPTIONS) != (self.options is not None):
            raise ValueError(
                f"`options` go with the answers {', '.join(_WITH_OPTIONS)}, which need them. Give "
                "`options` and leave `answer` out, or drop them."
            )
        if self.asks == "smaller" and self.answer not in ("letter", "operand"):
            raise ValueError(f"A {self.answer} task can't ask for the smaller. Drop `asks`.")
        if self.cue is not None and self.continuation:
            raise ValueError("A `cue` follows a question, and this task has sentences. Drop it.")
        if self.reply and self.continuation:
            raise ValueError("A `reply` follows a question, and this task has sentences. Drop it.")
        for question in self.questions:
            with_slots(question, "{a}")
            if self.answer != "later_year":
                with_slots(question, "{b}")
            if self.answer == "likelihood":
                _require_word_before_b(question)
            elif "{word}" in question:
                raise ValueError(f"{question!r} has a {{word}}. Give the two words as `options`.")
        if "asks" not in self.model_fields_set and self.answer in ("letter", "operand"):
            require_upwards(self.questions)
        return self


def _without_options(given: dict[str, Any]) -> dict[str, str]:
    """Find how a task without `options` or `answer` is answered, or refuse if that is unclear."""
    questions = given.get("questions")
    questions = [questions] if isinstance(questions, str) else questions
    # In the text of a list, a line break is spelt with a backslash.
    context = str([given.get("system"), given.get("turns")]).replace("\\n", " ")
    if not isinstance(questions, list | tuple) or not all(map(_has_both_operands, questions)):
        return {}  # The checks of the fields name the fault.
    if has_letters(f"{context} {' '.join(questions)}"):
        for question in questions:
            require_clear_labels(question, context)
        return {}
    for question in questions:
        if not _ALTERNATIVES.search(question) or _OTHER_REPLIES.search(f"{context} {question}"):
            raise ValueError(
                f"It is unclear how {question!r} is answered, since it lacks the letters A and B. "
                'Give the replies, as in options = { a_larger = "yes", b_larger = "no" }, or say '
                'answer = "operand" if the model should write the magnitude itself.'
            )
    return {"answer": "operand"}


def _has_both_operands(question: Any) -> bool:
    if not isinstance(question, str) or "{word}" in question:
        return False
    return question.count("{a}") == question.count("{b}") == 1


def _require_word_before_b(question: str) -> None:
    before = question.partition("{b}")[0]
    if question.count("{word}") != 1 or "{word}" not in before or "{a}" not in before:
        raise ValueError(
            f"In {question!r}, {{b}} is what is scored, so {{a}} and one {{word}} must come before "
            "it. Reorder them, or end the sentence before the word and leave {word} out."
        )
