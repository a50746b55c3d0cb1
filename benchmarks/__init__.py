"""The figures in docs/speed.md. Run `python -m benchmarks --help`."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "src"))  # a borrowed GPU machine has no install
