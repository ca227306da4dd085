"""Measures of a model: coverage, Shapley values, robustness, statistics."""
