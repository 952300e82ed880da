"""`LanguageModel`: everything that can be asked of a loaded model."""

from weber_mi.hooks.circuit_analysis import CircuitAnalysis
from weber_mi.hooks.generation import Generation
from weber_mi.hooks.intervening import Intervening
from weber_mi.hooks.reading import Reading
from weber_mi.hooks.reading_numbers import ReadingNumbers
from weber_mi.hooks.viewing import Viewing


class LanguageModel(Viewing, ReadingNumbers, Reading, Intervening, CircuitAnalysis, Generation):
    """A language model to measure, steer and patch, from `wm.load` or `wm.wrap`.

    `model` is the TransformerLens object, `tokenizer` its tokenizer, and `name` what results record
    as their model. `kind` is "decoder", "encoder" or "encoder-decoder". What a kind can't do raises
    `NotApplicable`. A task is a comparison of two magnitudes, its operands A and B, from
    `wm.comparisons`, or prompts of your own, from `wm.prompts`.

    Every method that reads or edits tokens names them with `at`:

    - "a", "a.first", "a.last": all of operand A's tokens, its first or its last;
    - "after_a": the token after it;
    - the same with "b" for operand B, or with the name of a slot in your own prompts;
    - "answer": the token at which the answer is predicted. That is the prompt's last or, in a
      likelihood task, the one before operand B;
    - "deciding": the token after which the two answers differ, such as the "." of 9.9 and 9.11;
    - "last": every token from "answer" to "deciding", and the rest of a likelihood task's sentence.
      An edit there stays on while the rest of an answer is scored or generated;
    - "all", "whole": every token from operand A or the first slot on; every token of the text;
    - "word": a likelihood task's `{word}`;
    - an index: 0 is the BOS, and -1 the text's last token.

    Example:
        >>> activations = lm.capture(wm.probes("years"))
    """
