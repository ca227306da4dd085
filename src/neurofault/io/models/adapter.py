"""A PEFT adapter, such as a LoRA, which is merged into the base model that it names."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from neurofault.core.errors import InputError, require

CONFIG = "adapter_config.json"
PREFIX = "base_model.model."
CLASSIFIERS = ("SequenceClassification", "ImageClassification")
HEADS = ("classifier", "score", "classifier.out_proj")  # the last layers of transformers' classifiers


@dataclass(frozen=True)
class Adapter:
    name: str
    base: str
    is_classifier: bool  # its configuration says so
    tensors: Mapping[str, Tensor]  # by their names in the base model

    @classmethod
    def read(cls, name: str, config: Mapping[str, Any]) -> "Adapter":
        base = config.get("base_model_name_or_path")
        if not base:
            raise InputError(
                f"{name} holds a PEFT adapter that does not name its base model. Put that model's folder or name into "
                f"{CONFIG}, as base_model_name_or_path."
            )
        tensors = require("peft", "hf").load_peft_weights(name, device="cpu")
        base_class = (config.get("auto_mapping") or {}).get("base_model_class", "")
        is_classifier = config.get("task_type") == "SEQ_CLS" or base_class.endswith(CLASSIFIERS)
        return cls(name, base, is_classifier, {key.removeprefix(PREFIX): one for key, one in tensors.items()})

    @property
    def classes(self) -> int | None:
        """The outputs of the head that was saved with it."""
        heads = [self.tensors[key] for head in HEADS if (key := f"{head}.weight") in self.tensors]
        return len(heads[0]) if heads else None

    def merged_into(self, base: Any) -> Any:
        adapted = require("peft", "hf").PeftModel.from_pretrained(base, self.name)
        if not hasattr(adapted.base_model, "merge_and_unload"):
            raise InputError(
                f"The adapter in {self.name} tunes a prompt, and so cannot be merged into its model. Give file.py:name "
                "for a function that loads it with peft."
            )
        return adapted.merge_and_unload().requires_grad_().eval()
