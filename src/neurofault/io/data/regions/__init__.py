"""Readers of images with boxes or masks."""
