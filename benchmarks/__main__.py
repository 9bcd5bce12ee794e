"""Worker processes import any other main module again, and PyTorch with it."""

from benchmarks.run import main

main()
