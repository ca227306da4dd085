"""How causes are tested in detectors and segmenters, where that differs."""
