"""Put texts in a chat template as user turns, so that the next token begins the answer."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from jinja2 import TemplateError

from weber_mi.core.errors import InputError

_TODAY = datetime(2024, 7, 26)
"""What a chat template is told, so that results don't change overnight. It is Llama 3's default."""
_CLOCK = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_OPEN_THOUGHT = re.compile(r"([<\[])((?:\w+:)?(?:think|thought|reason)\w*[>\]])\s*$", re.IGNORECASE)
_QUESTION, _REPLY = "a-question-goes-here", "a-reply-goes-here"


def as_turns(tokenizer: Any, texts: Sequence[str]) -> list[tuple[str, int]]:
    """For each text, all that the model reads, and where in that the text begins."""
    template = tokenizer.get_chat_template()
    template = _CLOCK.sub(lambda call: repr(_TODAY.strftime(call[2])), template)
    conversations = [[{"role": "user", "content": text}] for text in (_QUESTION, *texts)]
    try:
        probe, *rendered = _render(tokenizer, template, conversations, prompting=True)
    except TemplateError as error:
        raise InputError(f"The chat template fails: {error}. Pass chat=False.") from None
    given = probe.rpartition(_QUESTION)[2]
    opening = _reply_opening(tokenizer, template, given)
    turns = []
    for text, full in zip(texts, rendered, strict=True):
        if full.endswith(given):
            body, ending = full.removesuffix(given), opening
        else:
            body, ending = full, ""
        # Templates may trim the turn.
        at = body.rfind(text.strip())
        if at < 0:
            raise InputError(f"The chat template rewrites the prompt {text!r}. Pass chat=False.")
        turns.append((body + ending, at - (len(text) - len(text.lstrip()))))
    return turns


def _render(tokenizer: Any, template: str, conversations: Any, *, prompting: bool) -> list[str]:
    # A template that can't think ignores `enable_thinking`.
    return tokenizer.apply_chat_template(
        conversations,
        chat_template=template,
        tokenize=False,
        add_generation_prompt=prompting,
        enable_thinking=False,
    )


def _reply_opening(tokenizer: Any, template: str, given: str) -> str:
    """What lies between a question and the first word of a direct reply.

    Usually that is the template's generation prompt, `given`. But gpt-oss's stops short: a reply
    first opens its channel, as a finished conversation shows.
    """
    exchange = [{"role": "user", "content": _QUESTION}, {"role": "assistant", "content": _REPLY}]
    try:
        (finished,) = _render(tokenizer, template, [exchange], prompting=False)
    except TemplateError:
        finished = ""
    between, replied, _ = finished.rpartition(_QUESTION)[2].partition(_REPLY)
    if replied and not "".join(given.split()).startswith("".join(between.split())):
        # A space belongs to the answer's first token.
        given = between.rstrip(" ")
    # In an open block, the next token would begin a thought rather than the answer.
    if thought := _OPEN_THOUGHT.search(given):
        return f"{given.rstrip()}\n\n{thought[1]}/{thought[2]}\n\n"
    return given
