"""The one tokenisation: exactly one BOS, and positions found in the very ids that are run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from weber_mi.core.errors import InputError

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Encoded:
    """`text` is all that the model reads. The caller's own text begins at `text[shift]`."""

    text: str
    shift: int
    ids: Tokens
    offsets: tuple[tuple[int, int], ...]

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
    """Turns text into ids without changing the tokenizer or letting it add special tokens."""

    def __init__(self, tokenizer: Any, config_bos: int | None) -> None:
        if not getattr(tokenizer, "is_fast", False):
            raise InputError(
                "This tokenizer gives no character offsets, which are needed to find a magnitude's "
                "token. Pass a fast one, as AutoTokenizer.from_pretrained returns."
            )
        self.tokenizer = tokenizer
        self.bos = _document_start(tokenizer, config_bos)

    @property
    def has_chat_template(self) -> bool:
        return bool(self.tokenizer.chat_template)

    def encode(self, text: str, *, chat: bool = False) -> Encoded:
        """Plain text after one BOS, or one user turn exactly as the chat template renders it."""
        full, shift = self._as_chat(text) if chat else (text, 0)
        found = self.tokenizer(full, add_special_tokens=False, return_offsets_mapping=True)
        ids, offsets = tuple(found["input_ids"]), tuple(found["offset_mapping"])
        if not chat and ids[:1] != (self.bos,):
            ids, offsets = (self.bos, *ids), ((0, 0), *offsets)
        return Encoded(full, shift, ids, offsets)

    def continuations(self, prompt: Encoded, texts: Sequence[str]) -> list[Tokens]:
        """The tokens of each text as it follows the prompt, since tokens depend on context."""
        found = []
        for text, tail in zip(texts, self._tails(prompt.text, texts), strict=True):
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
        return [tuple(ids[len(head) :]) if ids[: len(head)] == head else () for ids in whole]

    def _as_chat(self, text: str) -> tuple[str, int]:
        if not self.has_chat_template:
            raise InputError("This model has no chat template. Pass chat=False.")
        turn = [{"role": "user", "content": text}]
        full = self.tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)
        # Templates may trim the turn.
        at = full.rfind(text.strip())
        if at < 0:
            raise InputError(f"The chat template rewrites the prompt {text!r}. Pass chat=False.")
        return full, at - (len(text) - len(text.lstrip()))


def read_probes(encoder: Encoder, probes: pd.DataFrame) -> tuple[list[Tokens], pd.DataFrame]:
    """Each sentence up to its magnitude's last token, and the table with what is read there."""
    encoded = [encoder.encode(sentence) for sentence in probes["sentence"]]
    spans = list(map(Encoded.tokens_of, encoded, probes["start"], probes["end"]))
    prefixes = [each.ids[: span.stop] for each, span in zip(encoded, spans, strict=True)]
    return prefixes, probes.assign(
        token=[encoder.tokenizer.decode(prefix[-1:]) for prefix in prefixes],
        position=[span[-1] for span in spans],
        n_tokens=[len(span) for span in spans],
    )


def _document_start(tokenizer: Any, config_bos: int | None) -> int:
    """The token that opens plain text.

    Position 0 has a norm of up to a hundred times the usual, so no magnitude may sit there, even
    if the tokenizer has no BOS (Qwen). TransformerLens gives such a tokenizer its EOS as a BOS;
    the model's config then knows better.
    """
    bos, eos = tokenizer.bos_token_id, tokenizer.eos_token_id
    if bos in (None, eos) and config_bos in tokenizer.added_tokens_decoder:
        bos = config_bos
    if bos is None and eos is None:
        raise InputError("The tokenizer has neither a BOS nor an EOS token. Set its bos_token.")
    return int(eos if bos is None else bos)
