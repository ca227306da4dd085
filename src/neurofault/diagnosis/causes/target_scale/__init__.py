"""target-scale: the targets are in other units than the outputs, or have a size that the model cannot learn."""
