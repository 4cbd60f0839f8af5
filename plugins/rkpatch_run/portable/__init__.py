"""The code that also runs on a board: Python 3.8, NumPy, and nothing of rkpatch. `bundle` joins it into one file."""
