"""Heads, which turn tokens into gaze logits or class logits."""
