"""Object detection, scored by COCO's average precision."""
