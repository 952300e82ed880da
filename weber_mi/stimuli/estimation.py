"""The ways of asking a model for a number, as a domain's file gives them."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from weber_mi.files.specs import Spec
from weber_mi.stimuli.conversation import EarlierTurns, Message
from weber_mi.stimuli.designs import Sentences, Size, with_slots

MOST_VALUES, LONGEST_LIST = 1000, 40
ListLength = Annotated[int, Field(ge=1, le=LONGEST_LIST)]
Context = Annotated[tuple[ListLength, ...], Field(min_length=1, max_length=10)]


class EstimationTask(Spec):
    """A way of asking for a number, given one operand `{x}`.

    Args:
        questions: The prompt templates. Each is a question, or a sentence that a numeral continues.
            All are asked. With three or more, intervals include the variation between them.
        replies: How the model's reply is begun: one for all questions, or one for each. It may
            have an `{x}`.
        shows: What stands for `{x}`: the "value", a "list" of that many things, or a "series" of
            eight numbers about it.
        values: The magnitudes. By default they are drawn, or are the domain's items if those are
            more than bare numbers.
        span: The least and the greatest magnitude. By default, those of the domain's items.
        right_answer: The right answer as a multiple of the value, if there is one.
        words: For a list, the numbers of words that its items have, which are crossed with its
            length. Then counting items can be told from counting tokens.
        contexts: For a list, up to ten sets of lengths. Lists of one set's lengths are solved in
            earlier turns, and the sets are crossed with the length.
        noises: For a series, its standard deviations, which are crossed with its level.
        control: True for a task whose spread should not grow in proportion to the value.
        system: A system prompt.
        turns: Earlier turns, as pairs of what the user said and what the model replied.

    Example:
        >>> task = wm.EstimationTask(
        ...     questions="How many minutes are there in {x} hours?",
        ...     replies="There are",
        ...     values=[2, 5, 11, 30],
        ...     right_answer=60,
        ... )
        >>> estimates = lm.estimate(wm.estimation_prompts("numerical", task), resolution=0.1)
    """

    questions: Sentences
    replies: Sentences | None = None
    shows: Literal["value", "list", "series"] = "value"
    values: tuple[Size, ...] | None = Field(None, min_length=1, max_length=MOST_VALUES)
    span: tuple[Size, Size] | None = None
    right_answer: Size | None = None
    words: tuple[Literal[1, 2, 3], ...] = Field((), max_length=3)
    contexts: tuple[Context, ...] = Field((), max_length=10)
    noises: tuple[Size, ...] = Field((), max_length=10)
    control: bool = False
    system: Message | None = None
    turns: EarlierTurns = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for question in self.questions:
            with_slots(question, "{x}")
        if self.replies and len(self.replies) not in (1, len(self.questions)):
            raise ValueError("Give one of `replies` for all the questions, or one for each.")
        if self.values and self.span:
            raise ValueError("There are both `values` and a `span`. Keep one.")
        if self.span and not self.span[0] < self.span[1]:
            raise ValueError("`span` is the least and the greatest magnitude, in that order.")
        if (self.words or self.contexts) and self.shows != "list":
            raise ValueError('`words` and `contexts` are for a list. Say shows = "list".')
        if self.words and self.contexts:
            raise ValueError(
                "Only one thing can be crossed with a list. Drop `words` or `contexts`."
            )
        if bool(self.noises) != (self.shows == "series"):
            raise ValueError('`noises` go with shows = "series", which needs them.')
        lengths = self.values or self.span or (LONGEST_LIST + 1,)
        if self.shows == "list" and any(n % 1 or n > LONGEST_LIST for n in lengths):
            raise ValueError(f"A list needs a `span` or `values`: whole numbers to {LONGEST_LIST}.")
        return self
