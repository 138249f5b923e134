"""Tell whether a change to an MS/MS spectrum-to-structure method is real.

MLflow imports this package whenever it is itself imported, so each name in __init__.pyi loads on first use.
"""

from contextlib import suppress

__version__ = "0.4.0"

with suppress(ModuleNotFoundError):  # so that __main__.py can say what to install
    import lazy_loader

    __getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
