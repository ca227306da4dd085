"""Tokenizers on this computer that might be the model's own. Nothing is downloaded."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from neurofault.core.errors import require
from neurofault.diagnosis.causes.tokenizer.signs import has_room

MOST_CANDIDATES = 6
VOCABULARIES = {"tokenizer.json", "vocab.txt", "vocab.json"}


def in_cache(embedded: int) -> list[str]:
    """The names of the models in Hugging Face's cache that have a tokenizer, and about so many tokens."""
    hub = require("huggingface_hub", "hf")
    with suppress(hub.errors.CacheNotFound):
        repositories = sorted(hub.scan_cache_dir().repos, key=lambda repository: repository.repo_id)
        names = [one.repo_id for one in repositories if any(has_room(embedded, size) for size in _sizes(one))]
        return names[:MOST_CANDIDATES]
    return []


def _sizes(repository: object) -> Iterator[int]:
    for revision in getattr(repository, "revisions", ()):
        files: dict[str, Path] = {file.file_name: file.file_path for file in revision.files}
        if "config.json" in files and VOCABULARIES & files.keys():
            with suppress(OSError, ValueError):
                yield json.loads(files["config.json"].read_bytes()).get("vocab_size", 0)
