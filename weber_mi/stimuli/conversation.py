"""What a model is told besides a prompt: a system prompt, earlier turns, and the cue to answer."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Self

import pandas as pd
from pydantic import AfterValidator, BeforeValidator, Field

from weber_mi.core.errors import InputError
from weber_mi.files.specs import Spec
from weber_mi.stimuli.designs import plain

Turns = Sequence[tuple[str, str]]
"""Earlier turns: each is what the user said, and what the model replied."""
ANSWER_CUE = "\nAnswer:"
"""Follows a question when there is no chat template to say whose turn it is."""
LONGEST_MESSAGE = 20_000
MOST_TURNS = 200
LONGEST_PROMPT = 1_000_000
"""In characters. A longer text is refused before it is tokenised."""


def require_short(*texts: str) -> None:
    """Refuse a text that is past the limit for a prompt."""
    for text in texts:
        if len(text) > LONGEST_PROMPT:
            raise InputError(
                f"The text {text[:30]!r}... has {len(text):,} characters, and the limit is "
                f"{LONGEST_PROMPT:,}. Shorten it."
            )


def _message(text: str) -> str:
    if not text.strip():
        raise ValueError("The text is empty. Write it out, or leave it out.")
    return plain(text, LONGEST_MESSAGE, "\n\r\t")


def _paired(turns: Any) -> Any:
    if not isinstance(turns, list | tuple) or not all(
        isinstance(turn, list | tuple) and len(turn) == 2 for turn in turns
    ):
        raise ValueError('Give each question with its reply: [["Is 3 or 8 larger?", "8"]].')
    return turns


Message = Annotated[str, AfterValidator(_message)]
EarlierTurns = Annotated[
    tuple[tuple[Message, Message], ...], BeforeValidator(_paired), Field(max_length=MOST_TURNS)
]


class Conversation(Spec):
    """A user's system prompt and earlier turns, checked."""

    system: Message | None = None
    turns: EarlierTurns = ()

    @classmethod
    def of(cls, system: Any, turns: Any) -> Self:
        return cls(system=system, turns=turns)


def as_plain_text(
    text: str, system: str | None, turns: Turns, cue: str = "", reply: str = ""
) -> tuple[str, int]:
    """A conversation without a chat template, and where `text` begins in it.

    The system prompt and each turn are a paragraph, and the `cue` follows each question.
    """
    paragraphs = [system] if system else []
    paragraphs += [_joined(question + cue, answer) for question, answer in turns]
    opening = "".join(f"{paragraph}\n\n" for paragraph in paragraphs)
    return opening + _joined(text + cue, reply), len(opening)


def _joined(question: str, reply: str) -> str:
    if not reply or question[-1:].isspace() or reply[0].isspace():
        return question + reply
    return f"{question} {reply}"


def as_texts(given: str | Iterable[str]) -> list[str]:
    """List one text or several. A table is refused, since iterating gives its headers."""
    if isinstance(given, pd.DataFrame | Mapping):
        raise InputError(
            'Give the texts themselves, such as table["text"], and not the table. A method that '
            "takes a task takes the table through wm.prompts."
        )
    texts = [given] if isinstance(given, str) else list(given)
    if not all(isinstance(text, str) for text in texts):
        raise InputError(
            "Give a text, or a list of texts. For a conversation, pass its last question with "
            "chat=True, and the rest as `system` and `turns`, where the method has them."
        )
    return [str(text) for text in texts]
