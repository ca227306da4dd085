"""Training, planted faults, the demo and the papers' experiments."""
