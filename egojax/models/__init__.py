"""Flax Linen modules. They are pure, channels-last, and take plain typed fields."""
