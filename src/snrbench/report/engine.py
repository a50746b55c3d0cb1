"""Whether vl-convert can run. Its JavaScript engine reserves about 70 GB of addresses as it starts.

Where `ulimit -v` refuses those, the engine aborts the process, so it is tried in another one first.
"""

import subprocess
import sys
from functools import cache

from snrbench.core.memory import address_limit

_TRIAL = """
import resource, sys, vl_convert
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_AS, (int(sys.argv[1]),) * 2)
vl_convert.vegalite_to_svg({"mark": "point"})
"""
_OUR_SHARE = 2**32  # bytes for the datasets, which the trial doesn't hold


def engine_runs() -> bool:
    limit = address_limit()
    return limit is None or _runs_within(limit - _OUR_SHARE)


@cache
def _runs_within(limit: int) -> bool:
    command = [sys.executable, "-P", "-c", _TRIAL, str(limit)]
    return limit > 0 and subprocess.run(command, capture_output=True).returncode == 0
