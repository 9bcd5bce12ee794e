"""Orbax checkpoints and exports, and the import of PyTorch files."""
