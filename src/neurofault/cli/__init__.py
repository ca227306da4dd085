"""Parses options, calls one verb, prints. Nothing here imports torch until a command runs."""
