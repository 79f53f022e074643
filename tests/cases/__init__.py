"""One table of small networks, and every check that it drives.

To cover a new op or option, add a row to `table.py`, and its meaning in PyTorch to `peer/twin.py`.
"""
