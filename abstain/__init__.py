"""Classifiers that may answer "I don't know". Names resolve lazily, as torch is slow to import."""

import lazy_loader

__version__ = "0.3.0"

# __init__.pyi lists the public names.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
