"""Tell whether a change to an MS/MS spectrum-to-structure method is real.

MLflow imports this package whenever it is itself imported, so each name in __init__.pyi loads on first use.
"""

import lazy_loader

__version__ = "0.4.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
