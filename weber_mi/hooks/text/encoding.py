"""The one tokenisation: each special token once, and positions in the very ids that are run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from tokenizers.decoders import DecodeStream

from weber_mi.core.errors import InputError, NotApplicable
from weber_mi.hooks.kinds import kind_of
from weber_mi.hooks.text.chat import as_turns
from weber_mi.stimuli.conversation import Turns, as_plain_text, require_short

Tokens = tuple[int, ...]
Offsets = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Encoded:
    """A text as tokens, with the characters that each covers.

    `text` is all that the model reads. The caller's own text begins at `text[shift]`.
    """

    text: str
    shift: int
    ids: Tokens
    offsets: Offsets

    def tokens_of(self, start: int, end: int) -> range:
        """The positions of the tokens that overlap characters `start:end` of the caller's text."""
        start = start + self.shift
        end = end + self.shift
        inside = [i for i, (a, b) in enumerate(self.offsets) if start < b and a < end and a < b]
        # An earlier token of the span would overlap it too, so the last must reach its end.
        if start >= end or not inside or self.offsets[inside[-1]][1] < end:
            raise InputError(
                f"The tokenizer reports no token for the end of {self.text[start:end]!r} in "
                f"{self.text!r}. Check the span, or use a tokenizer with correct offsets."
            )
        return range(inside[0], inside[-1] + 1)


class Encoder:
    """Tokenises text without changing the tokenizer.

    `config` is the model's, or None, and `context` is the most tokens that the model reads.
    """

    def __init__(self, tokenizer: Any, config: Any, context: float = math.inf) -> None:
        if not getattr(tokenizer, "is_fast", False):
            raise InputError(
                "This tokenizer gives no character offsets, which are needed to find a magnitude's "
                "token. Pass a fast one, as AutoTokenizer.from_pretrained returns."
            )
        self.tokenizer = tokenizer
        self.kind = kind_of(config)
        self.context = context
        self._unknown = tokenizer.unk_token_id
        self.bos = _document_start(tokenizer, config) if self.kind == "decoder" else None

    @property
    def has_chat_template(self) -> bool:
        return self.kind == "decoder" and bool(self.tokenizer.chat_template)

    def encode(self, text: str, *, chat: bool = False) -> Encoded:
        """Plain text after one BOS, or one user turn exactly as the chat template renders it.

        An encoder gets its tokenizer's own special tokens instead of the BOS.
        """
        return self.encode_all([text], chat=chat)[0]

    def encode_all(
        self,
        texts: Sequence[str],
        *,
        chat: bool = False,
        system: str | None = None,
        turns: Sequence[Turns] | None = None,
        reply: str = "",
        cue: str = "",
        bos: bool = True,
    ) -> list[Encoded]:
        """Tokenise many texts as `encode` does, in one call of the tokenizer.

        `turns` has each text's own earlier turns. `reply` is begun for the model, and should not
        end in a space. Without `chat` all is plain text, in which `cue` follows each question.
        """
        if chat and not self.has_chat_template:
            raise InputError("This model has no chat template. Pass chat=False.")
        if not bos and (chat or self.bos is None):
            owner = "The chat template" if chat else f"An {self.kind}'s tokenizer"
            raise InputError(f"{owner} decides the special tokens. Leave `bos` out.")
        require_short(reply, *texts)
        turns = [()] * len(texts) if turns is None else turns
        earlier = [tuple((question, answer) for question, answer in own) for own in turns]
        asked = list(zip(texts, earlier, strict=True))
        # The paper's designs repeat many of their prompts.
        distinct = list(dict.fromkeys(asked))
        if chat:
            rendered = as_turns(self.tokenizer, distinct, system, reply)
        else:
            rendered = [as_plain_text(text, system, own, cue, reply) for text, own in distinct]
        located = self._located([full for full, _ in rendered], special=self.bos is None)
        encoded = {}
        for key, (full, shift), (ids, offsets) in zip(distinct, rendered, located, strict=True):
            if bos and self.bos is not None and not chat and ids[:1] != (self.bos,):
                ids = (self.bos, *ids)
                offsets = ((0, 0), *offsets)
            if not ids:
                raise InputError("Without a BOS, an empty prompt has no token. Give it some text.")
            if len(ids) > self.context:
                raise InputError(
                    f"The prompt {key[0][:30]!r}... has {len(ids):,} tokens, but the model reads "
                    f"at most {self.context:,}. Shorten it."
                )
            encoded[key] = Encoded(full, shift, ids, offsets)
        return [encoded[key] for key in asked]

    def labels(self, tokens: Sequence[int]) -> list[str]:
        """Return a readable label for each token of a text, with its spaces.

        The tokens that share a character, such as the three bytes of "€", all show it.
        """
        backend = self.tokenizer.backend_tokenizer
        stream = DecodeStream(skip_special_tokens=False)
        # SentencePiece would drop the space that the text begins with.
        for token in self._ids(["a"])["a"]:
            stream.step(backend, token)
        labels: list[str] = []
        for count, token in enumerate(tokens, 1):
            if text := stream.step(backend, token):
                labels += [text] * (count - len(labels))
        unfinished = list(tokens[len(labels) :])
        return labels + self.tokenizer.convert_ids_to_tokens(unfinished)

    def decode(self, tokens: Tokens) -> str:
        """The tokens as text, the special ones included."""
        return self.tokenizer.backend_tokenizer.decode(tokens, skip_special_tokens=False)

    def continuations(self, prompt: Encoded, texts: Sequence[str]) -> list[Tokens]:
        """The tokens of each text as it follows the prompt, since tokens depend on context."""
        return list(self.continuations_all([prompt], [texts])[0])

    def continuations_all(
        self, prompts: Sequence[Encoded], texts: Sequence[Sequence[str]]
    ) -> list[tuple[Tokens, ...]]:
        """`continuations` for many prompts, each with its own texts, in a few tokenizer calls.

        Prompts that end alike and have the same texts are tokenised once.
        """
        asked = list(zip(self._contexts(prompts), map(tuple, texts), strict=True))
        distinct = dict.fromkeys(asked)
        pairs = list(dict.fromkeys((context, text) for context, own in distinct for text in own))
        require_short(*(text for _, text in pairs))
        tails = dict(zip(pairs, self._tails(pairs), strict=True))
        # Where a text would merge into the prompt's last token, it must start a token instead.
        for neutral_context in ("\n", ""):
            merged = [pair for pair, tail in tails.items() if not tail]
            apart = self._tails([(neutral_context, text) for _, text in merged])
            tails.update(zip(merged, apart, strict=True))
        if empty := [text for (_, text), tail in tails.items() if not tail]:
            raise InputError(f"The option {empty[0]!r} has no tokens. Give it some text.")
        if any(len(tail) > self.context for tail in tails.values()):
            raise InputError(f"An option has over {self.context:,} tokens. Shorten it.")
        tokenised = {}
        for context, own in distinct:
            tokenised[context, own] = tuple(tails[context, text] for text in own)
        return [tokenised[key] for key in asked]

    def _contexts(self, prompts: Sequence[Encoded]) -> list[str]:
        """The end of each prompt that decides how a text after it splits into tokens.

        That is its last word, if the word alone ends in the same token, or else all of it.
        """
        if self.kind != "decoder":
            # An encoder-decoder's answer is a text of its own.
            return [""] * len(prompts)
        words = [_last_word(prompt.text) for prompt in prompts]
        ids = self._ids(words)
        return [
            word if ids[word][-1:] == prompt.ids[-1:] else prompt.text
            for word, prompt in zip(words, prompts, strict=True)
        ]

    def _tails(self, pairs: Sequence[tuple[str, str]]) -> list[Tokens]:
        """What each text adds to its context's tokens; nothing if it would change them."""
        ids = self._ids([part for context, text in pairs for part in (context, context + text)])
        tails = []
        for context, text in pairs:
            head = ids[context]
            whole = ids[context + text]
            if self._unknown in whole[len(head) :]:
                self._located([text], special=False)
            tails.append(whole[len(head) :] if whole[: len(head)] == head else ())
        return tails

    def _ids(self, texts: Sequence[str]) -> dict[str, Tokens]:
        distinct = list(dict.fromkeys(texts))
        if not distinct:
            return {}
        batch = self.tokenizer(distinct, add_special_tokens=False, return_attention_mask=False)
        return dict(zip(distinct, map(tuple, batch["input_ids"]), strict=True))

    def _located(self, texts: list[str], *, special: bool) -> list[tuple[Tokens, Offsets]]:
        """Each text's tokens and their characters.

        It refuses what the tokenizer can't write: all of that would look the same to the model.
        """
        if not texts:
            return []
        batch = self.tokenizer(
            texts,
            add_special_tokens=special,
            return_offsets_mapping=True,
            return_attention_mask=False,
        )
        ids = list(map(tuple, batch["input_ids"]))
        offsets = list(map(tuple, batch["offset_mapping"]))
        for text, tokens, spans in zip(texts, ids, offsets, strict=True):
            if self._unknown in tokens:
                self._require_known(text, tokens, spans)
        return list(zip(ids, offsets, strict=True))

    def _require_known(self, text: str, ids: Tokens, offsets: Offsets) -> None:
        for token, (start, end) in zip(ids, offsets, strict=True):
            # GPT-2's unknown token is also its BOS, which a text may spell out.
            if token == self._unknown and text[start:end].strip() != self.tokenizer.unk_token:
                raise NotApplicable(
                    f"The tokenizer turns {text[start:end]!r} in {text!r} into its unknown token, "
                    "so reword it or use a model that can read it."
                )


def read_probes(encoder: Encoder, probes: pd.DataFrame) -> tuple[list[Tokens], pd.DataFrame]:
    """Each sentence's tokens, and the table with what is read: the magnitude's last token."""
    encoded = encoder.encode_all(list(probes["sentence"]))
    spans = list(map(Encoded.tokens_of, encoded, probes["start"], probes["end"]))
    texts = [sentence.ids for sentence in encoded]
    read = [text[span[-1]] for text, span in zip(texts, spans, strict=True)]
    spelt = {token: encoder.tokenizer.decode([token]) for token in set(read)}
    return texts, probes.assign(
        token=[spelt[token] for token in read],
        position=[span[-1] for span in spans],
        n_tokens=[len(span) for span in spans],
    )


def _last_word(text: str) -> str:
    """A text's last word, with the whitespace before and after it."""
    *before, _ = text.rsplit(maxsplit=1) or [""]
    return text[len(before[0]) :] if before else text


def _document_start(tokenizer: Any, config: Any) -> int:
    """The token that opens plain text.

    Position 0 has a norm of up to a hundred times the usual, so no magnitude may sit there, even
    if the tokenizer has no BOS (Qwen). TransformerLens gives such a tokenizer its EOS as a BOS;
    the model's config then knows better.
    """
    bos = tokenizer.bos_token_id
    eos = tokenizer.eos_token_id
    config_bos = getattr(config and config.get_text_config(), "bos_token_id", None)
    if bos in (None, eos) and config_bos in tokenizer.added_tokens_decoder:
        bos = config_bos
    if bos is None and eos is None:
        raise InputError("The tokenizer has neither a BOS nor an EOS token. Set its bos_token.")
    return int(eos if bos is None else bos)
