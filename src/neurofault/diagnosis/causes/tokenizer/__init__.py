"""tokenizer: it does not belong to the model, or what it gives goes to the wrong inputs of an export."""
