"""The folders and tables of raw downloads and of users' recordings."""
