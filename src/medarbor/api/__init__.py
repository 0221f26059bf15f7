"""Every verb, once. A verb takes groups of options, checks its outputs, does the work and returns a result.

The commands print that result, and the functions in `functions` return it as frames. A verb's module is
imported on first use, so that `--help` is instant and reading needs no PyTorch.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from medarbor.api import demonstration, experimenting, labelling, predicting, reading, training

__all__ = ["demonstration", "experimenting", "labelling", "predicting", "reading", "training"]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
