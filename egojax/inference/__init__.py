"""`load`, and the windows that prediction and evaluation share."""
