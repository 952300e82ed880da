"""Psychophysics of magnitude in language models.

__init__.pyi lists the public names. Each is imported on first use, so that only what runs a model
pays for torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
