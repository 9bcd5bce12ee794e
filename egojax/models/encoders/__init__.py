"""Encoders, which turn frames into a grid of tokens."""
