"""Psychophysics of magnitude in language models.

`wm.load` gives a model, `wm.probes` and `wm.comparisons` give it stimuli, and analyses such as
`wm.verdicts` judge what it did. `wm.run` does all of that and writes a report. Each name's help
ends with an example, which assumes:

    import numpy as np, pandas as pd, weber_mi as wm
    lm = wm.load("gpt2")
"""

import inspect
from typing import Any

import lazy_loader

from weber_mi.core.arguments import explaining

# __init__.pyi lists the public names. Each is imported on first use, so that only what runs a model
# pays for torch.
_imported, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    public = _imported(name)
    if inspect.isfunction(public):
        public = explaining(public)
        # So that pickle finds this very function again.
        public.__module__ = __name__
    globals()[name] = public
    return public
