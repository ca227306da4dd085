"""One file per model or data format: read it, and write a model back."""
