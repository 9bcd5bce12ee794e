"""Evaluators, the protocols that they follow, and the guard against seen footage."""
