"""Detectors and segmenters, and the faults that are planted in their pipelines and their labels."""
