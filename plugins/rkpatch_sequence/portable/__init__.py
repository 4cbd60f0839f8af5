"""The code that also runs on a board: Python 3.8 and NumPy."""
