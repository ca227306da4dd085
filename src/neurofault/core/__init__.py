"""Models, data, and the one place that reads and gates neurons."""
