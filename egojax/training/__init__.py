"""The config, the optimizer, the step, the loop and the run's folder."""
