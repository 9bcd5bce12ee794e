"""The folder that `predict` writes, which joins inference, scores and pictures."""
