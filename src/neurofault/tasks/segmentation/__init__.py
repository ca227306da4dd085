"""Semantic segmentation, scored by the mean IoU of the classes that occur in the masks."""
