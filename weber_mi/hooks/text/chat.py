"""Put texts in a chat template as user turns, so that the next token begins the answer."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from jinja2 import TemplateError

from weber_mi.core.errors import InputError, NotApplicable
from weber_mi.stimuli.conversation import Turns

_TODAY = datetime(2024, 7, 26)
"""What a chat template is told, so that results don't change overnight. It is Llama 3's default."""
_CLOCK = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_THOUGHT = "think|thought|reason"
_MENTIONS_THOUGHT = re.compile(_THOUGHT, re.IGNORECASE)
_OPEN_THOUGHT = re.compile(rf"([<\[])((?:\w+:)?(?:{_THOUGHT})\w*[>\]])\s*$", re.IGNORECASE)
_QUESTION = "a-question-goes-here"
_REPLY = "a-reply-goes-here"


def as_turns(
    tokenizer: Any, asked: Sequence[tuple[str, Turns]], system: str | None, reply: str
) -> list[tuple[str, int]]:
    """For each text and its earlier turns, all that the model reads, and where the text begins."""
    template = tokenizer.get_chat_template()
    template = _CLOCK.sub(lambda call: repr(_TODAY.strftime(call[2])), template)
    conversations = [_messages(text, system, own) for text, own in asked]
    try:
        every = [_messages(_QUESTION, system, ()), *conversations]
        probe, *rendered = _render(tokenizer, template, every, prompting=True)
    except TemplateError as error:
        remedy = "Leave `system` out, or pass" if system else "Pass"
        raise InputError(f"The chat template fails: {error}. {remedy} chat=False.") from None
    given = probe.rpartition(_QUESTION)[2]
    opening = _reply_opening(tokenizer, template, given)
    reply = _as_in_template(tokenizer, template, opening, reply)
    located = []
    for (text, _), messages, full in zip(asked, conversations, rendered, strict=True):
        if full.endswith(given):
            body = full.removesuffix(given)
            ending = opening
        else:
            body = full
            ending = ""
        # Templates may trim the turn.
        if lost := [m["content"] for m in messages if m["content"].strip() not in body]:
            # A run goes on without a task whose earlier turns this template has no place for.
            raise (InputError if lost[0] in (text, system) else NotApplicable)(
                f"The chat template rewrites or drops {lost[0]!r}. Reword it, or pass chat=False."
            )
        start = body.rfind(text.strip()) - (len(text) - len(text.lstrip()))
        located.append((body + ending + reply, start))
    return located


def _messages(text: str, system: str | None, turns: Turns) -> list[dict[str, str]]:
    said = [("system", system)] if system else []
    for question, answer in turns:
        said += [("user", question), ("assistant", answer)]
    return [{"role": role, "content": content} for role, content in (*said, ("user", text))]


def _render(tokenizer: Any, template: str, conversations: Any, *, prompting: bool) -> list[str]:
    # A template that can't think ignores `enable_thinking`.
    return tokenizer.apply_chat_template(
        conversations,
        chat_template=template,
        tokenize=False,
        add_generation_prompt=prompting,
        enable_thinking=False,
    )


def _before_reply(tokenizer: Any, template: str, indent: str = "") -> str:
    """Return what a finished conversation has between a question and a reply's first word.

    The reply begins with `indent`. The result is empty if the template can't show a reply.
    """
    exchange = [
        {"role": "user", "content": _QUESTION},
        {"role": "assistant", "content": indent + _REPLY},
    ]
    try:
        (finished,) = _render(tokenizer, template, [exchange], prompting=False)
    except TemplateError:
        return ""
    between, replied, _ = finished.rpartition(_QUESTION)[2].partition(_REPLY)
    return between if replied else ""


def _as_in_template(tokenizer: Any, template: str, opening: str, reply: str) -> str:
    """Give a begun reply the whitespace that the template puts before one, as Mistral's space."""
    words = reply.lstrip()
    if not words:
        return reply
    between = _before_reply(tokenizer, template, indent=reply.removesuffix(words))
    gap = between.removeprefix(opening)
    return gap + words if between.startswith(opening) and not gap.strip() and between else reply


def _reply_opening(tokenizer: Any, template: str, given: str) -> str:
    """What lies between a question and the first word of a direct reply.

    Usually that is the template's generation prompt, `given`. But gpt-oss's stops short: a reply
    first opens its channel, as a finished conversation shows.
    """
    between = _before_reply(tokenizer, template)
    # A model that never thinks may still have a template that puts a thought in finished replies.
    if _MENTIONS_THOUGHT.search(between) and not _MENTIONS_THOUGHT.search(given):
        return given
    if not "".join(given.split()).startswith("".join(between.split())):
        # A space belongs to the answer's first token.
        given = between.rstrip(" ")
    # In an open block, the next token would begin a thought rather than the answer.
    if thought := _OPEN_THOUGHT.search(given):
        return f"{given.rstrip()}\n\n{thought[1]}/{thought[2]}\n\n"
    return given
