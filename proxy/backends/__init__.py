"""The proxy modes: a plan in, kernel transactions out. Each is a folder that offers a `MODE`."""

import importlib
import pkgutil

from proxy.backends.api import Mode


def mode_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]


def modes_of(platform: str) -> list[str]:
    """This loads every mode."""
    return [name for name in mode_names() if load_mode(name).platform == platform]


def load_mode(name: str) -> Mode:
    mode: Mode = importlib.import_module(f"{__name__}.{name}").MODE
    return mode
