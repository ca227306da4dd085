"""The arguments that Lightning's `save_hyperparameters` keeps in a checkpoint."""

import inspect
from collections.abc import Mapping
from typing import Any

HYPERPARAMETERS = "hyper_parameters"
NAME = "hparams_name"  # of the one argument that they were all passed in, if they were


def saved_arguments(content: Any, make: Any) -> Mapping[str, Any]:
    """Those that the class takes, as `load_from_checkpoint` passes them."""
    saved = content.get(HYPERPARAMETERS) if isinstance(content, Mapping) else None
    if not isinstance(saved, Mapping) or not inspect.isclass(make):
        return {}
    parameters = inspect.signature(make).parameters
    own = {name for name, parameter in parameters.items() if parameter.kind is not parameter.VAR_KEYWORD}
    if content.get(NAME) in own:
        return {content[NAME]: saved}
    takes_any = len(own) < len(parameters) and hasattr(make, "load_from_checkpoint")
    return {name: value for name, value in saved.items() if name in own or (takes_any and not name.startswith("_"))}
