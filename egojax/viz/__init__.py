"""Overlay video, and the files that `predict` writes."""
