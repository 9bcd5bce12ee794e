"""Pictures: overlays, figures and the report."""
