"""The reference networks of both papers."""
