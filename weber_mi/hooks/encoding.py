"""The one tokenisation: each special token once, and positions in the very ids that are run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pandas as pd

from weber_mi.core.errors import InputError, NotApplicable
from weber_mi.hooks.kinds import kind_of

Tokens = tuple[int, ...]
Offsets = tuple[tuple[int, int], ...]
_TODAY = datetime(2024, 7, 26)
"""What a chat template is told, so that results don't change overnight. It is Llama 3's default."""
_CLOCK = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")


@dataclass(frozen=True)
class Encoded:
    """`text` is all that the model reads. The caller's own text begins at `text[shift]`."""

    text: str
    shift: int
    ids: Tokens
    offsets: Offsets

    def tokens_of(self, start: int, end: int) -> range:
        """The positions of the tokens that overlap characters `start:end` of the caller's text."""
        start, end = start + self.shift, end + self.shift
        found = [i for i, (a, b) in enumerate(self.offsets) if max(a, start) < min(b, end)]
        # An earlier token of the span would overlap it too, so the last must reach its end.
        if not found or self.offsets[found[-1]][1] < end:
            raise InputError(
                f"The tokenizer reports no token for the end of {self.text[start:end]!r} in "
                f"{self.text!r}. Check the span, or use a tokenizer with correct offsets."
            )
        return range(found[0], found[-1] + 1)


class Encoder:
    """Turns text into ids without changing the tokenizer. `config` is the model's, or None."""

    def __init__(self, tokenizer: Any, config: Any) -> None:
        if not getattr(tokenizer, "is_fast", False):
            raise InputError(
                "This tokenizer gives no character offsets, which are needed to find a magnitude's "
                "token. Pass a fast one, as AutoTokenizer.from_pretrained returns."
            )
        self.tokenizer, self.kind = tokenizer, kind_of(config)
        self._unknown = tokenizer.unk_token_id
        self.bos = _document_start(tokenizer, config) if self.kind == "decoder" else None

    @property
    def has_chat_template(self) -> bool:
        return self.kind == "decoder" and bool(self.tokenizer.chat_template)

    def encode(self, text: str, *, chat: bool = False) -> Encoded:
        """Plain text after one BOS, or one user turn exactly as the chat template renders it.

        An encoder gets its tokenizer's own special tokens instead of the BOS.
        """
        full, shift = self._as_chat(text) if chat else (text, 0)
        ids, offsets = self._located(full, special=self.bos is None)
        if self.bos is not None and not chat and ids[:1] != (self.bos,):
            ids, offsets = (self.bos, *ids), ((0, 0), *offsets)
        return Encoded(full, shift, ids, offsets)

    def continuations(self, prompt: Encoded, texts: Sequence[str]) -> list[Tokens]:
        """The tokens of each text as it follows the prompt, since tokens depend on context."""
        # An encoder-decoder's answer is a text of its own.
        found, context = [], prompt.text if self.kind == "decoder" else ""
        for text, tail in zip(texts, self._tails(context, texts), strict=True):
            # Where a text would merge into the prompt's last token, it must start a token instead.
            tokens = tail or self._tails("\n", [text])[0] or self._tails("", [text])[0]
            if not tokens:
                raise InputError(f"The option {text!r} has no tokens. Give it some text.")
            found.append(tokens)
        return found

    def _tails(self, context: str, texts: Sequence[str]) -> list[Tokens]:
        """What each text adds to the context's tokens; nothing if it would change them."""
        batch = [context, *(context + text for text in texts)]
        head, *whole = self.tokenizer(batch, add_special_tokens=False)["input_ids"]
        for text, ids in zip(texts, whole, strict=True):
            if self._unknown in ids[len(head) :]:
                self._located(text, special=False)
        return [tuple(ids[len(head) :]) if ids[: len(head)] == head else () for ids in whole]

    def _located(self, text: str, *, special: bool) -> tuple[Tokens, Offsets]:
        """Refuses what the tokenizer can't write: all of that would look the same to the model."""
        found = self.tokenizer(text, add_special_tokens=special, return_offsets_mapping=True)
        ids, offsets = tuple(found["input_ids"]), tuple(found["offset_mapping"])
        for token, (start, end) in zip(ids, offsets, strict=True):
            # GPT-2's unknown token is also its BOS, which a text may spell out.
            if token == self._unknown and text[start:end].strip() != self.tokenizer.unk_token:
                raise NotApplicable(
                    f"The tokenizer turns {text[start:end]!r} in {text!r} into its unknown token, "
                    "so reword it or use a model that can read it."
                )
        return ids, offsets

    def _as_chat(self, text: str) -> tuple[str, int]:
        if not self.has_chat_template:
            raise InputError("This model has no chat template. Pass chat=False.")
        template = self.tokenizer.get_chat_template()
        # A template that can't think ignores `enable_thinking`.
        full = self.tokenizer.apply_chat_template(
            [{"role": "user", "content": text}],
            chat_template=_CLOCK.sub(lambda call: repr(_TODAY.strftime(call[2])), template),
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
        )
        # Templates may trim the turn.
        at = full.rfind(text.strip())
        if at < 0:
            raise InputError(f"The chat template rewrites the prompt {text!r}. Pass chat=False.")
        # In an open block, the next token would begin a thought rather than the answer.
        if full.rstrip().endswith("<think>"):
            full = full.rstrip() + "\n\n</think>\n\n"
        return full, at - (len(text) - len(text.lstrip()))


def read_probes(encoder: Encoder, probes: pd.DataFrame) -> tuple[list[Tokens], pd.DataFrame]:
    """Each sentence's tokens, and the table with what is read: the magnitude's last token."""
    encoded = [encoder.encode(sentence) for sentence in probes["sentence"]]
    spans = list(map(Encoded.tokens_of, encoded, probes["start"], probes["end"]))
    texts = [each.ids for each in encoded]
    return texts, probes.assign(
        token=[encoder.tokenizer.decode([t[s[-1]]]) for t, s in zip(texts, spans, strict=True)],
        position=[span[-1] for span in spans],
        n_tokens=[len(span) for span in spans],
    )


def _document_start(tokenizer: Any, config: Any) -> int:
    """The token that opens plain text.

    Position 0 has a norm of up to a hundred times the usual, so no magnitude may sit there, even
    if the tokenizer has no BOS (Qwen). TransformerLens gives such a tokenizer its EOS as a BOS;
    the model's config then knows better.
    """
    bos, eos = tokenizer.bos_token_id, tokenizer.eos_token_id
    config_bos = getattr(config, "bos_token_id", None)
    if bos in (None, eos) and config_bos in tokenizer.added_tokens_decoder:
        bos = config_bos
    if bos is None and eos is None:
        raise InputError("The tokenizer has neither a BOS nor an EOS token. Set its bos_token.")
    return int(eos if bos is None else bos)
