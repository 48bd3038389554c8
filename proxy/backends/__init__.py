"""The proxy modes: a plan in, kernel transactions out. Each is a folder that offers a `MODE`."""

import importlib
import pkgutil

from proxy.backends.api import Mode


def mode_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]


def load_mode(name: str) -> Mode:
    mode: Mode = importlib.import_module(f"{__name__}.{name}").MODE
    return mode
