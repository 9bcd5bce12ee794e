"""One experiment a file. Each has `get_config()`, and `egojax train` knows it by its name."""
