"""What the verbs return, and the work that puts each result together."""
