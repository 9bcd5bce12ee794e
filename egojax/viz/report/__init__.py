"""`egojax report`: one HTML file that holds its own pictures, and runs no script."""

from egojax.viz.report.page import write_report

__all__ = ["write_report"]
