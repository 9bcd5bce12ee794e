"""Generated head-camera scenes, written as EGTEA is."""
