"""A debugger for trained neural networks. The names in __init__.pyi are the public interface; all else may change."""

import lazy_loader

# Each name is imported on first use, so that the command line can answer --help without torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
