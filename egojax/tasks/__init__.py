"""The model spec and its one `build`; for each task, its targets, loss and metrics."""
