"""Writes cuDNN's description of the first GPU to the file that is named. Targets are made from such files."""

import sys
from pathlib import Path

from cudnngraph.backends import cuda

path = Path(sys.argv[1])
path.write_text(cuda.device_json(0))
print(f"Wrote {path.name}.")
