"""The training state, step and loop, and evaluation."""
