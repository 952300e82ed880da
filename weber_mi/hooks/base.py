"""What all the methods of `LanguageModel` share: the executor, the encoder and their checks."""

from collections.abc import Sequence
from typing import Any

from weber_mi.core.codes import Code
from weber_mi.core.errors import InputError
from weber_mi.hooks.engine.executor import Executor
from weber_mi.hooks.loading.sources import same_weights
from weber_mi.hooks.text.encoding import Encoded, Encoder
from weber_mi.stimuli.conversation import Conversation, Turns


class Loaded:
    """A model with its tokenizer. Each group of `LanguageModel`'s methods is a subclass."""

    def __init__(
        self, model: Any, tokenizer: Any, name: str, parameters: int | None = None
    ) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.name = name
        self.parameters = parameters
        self.executor = Executor(model)
        self.kind = self.executor.kind
        self.encoder = Encoder(tokenizer, self.executor.config, model.cfg.n_ctx)

    def __repr__(self) -> str:
        run = self.executor
        return f"<LanguageModel {self.name}: {run.n_blocks} blocks, {run.dtype} on {run.device}>"

    def _cut_space(self, prompt: str, chat: bool) -> tuple[str, str]:
        """A prompt that is to be continued, and its last space, which begins the next token."""
        if prompt.endswith(" ") and self.kind == "decoder" and not chat:
            return prompt[:-1], " "
        return prompt, ""

    def _encode(
        self,
        texts: Sequence[str],
        chat: bool,
        system: str | None,
        turns: Turns,
        reply: str = "",
        bos: bool = True,
    ) -> list[Encoded]:
        told = Conversation.of(system, turns)
        every = [told.turns] * len(texts)
        return self.encoder.encode_all(
            texts, chat=chat, system=told.system, turns=every, reply=reply, bos=bos
        )

    def _require_own(self, code: Code, kind: type) -> None:
        if not isinstance(code, kind):
            raise InputError(
                f"This takes no {type(code).__name__}. Pass the result of fit_direction or, to "
                "`shift` and `ablate`, of fit_subspace or fit_curve. For a vector of your own, "
                "use wm.Direction.from_vector. For heads and MLPs, use `ablate_components`."
            )
        if code.site != "resid":
            raise InputError(
                f"This was fitted at the site {code.site!r}, but steering edits the residual "
                "stream. Fit it to a capture without `site`."
            )
        width = self.model.cfg.d_model
        if not same_weights(code.model, self.name) or code.basis.shape[1] != width:
            raise InputError(
                f"This {type(code).__name__.lower()} was fitted on {code.model}, and means nothing "
                f"in {self.name}. Fit one on this model's activations."
            )
