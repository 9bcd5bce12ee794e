"""Orbax storage, and loaders for PyTorch files and the Hugging Face Hub."""
