"""All that knows a study: its config, its jobs, Snakemake and the schedulers.

The modules here plan a study's jobs, and `kinds` has a file for each kind of job.
"""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries a copy of the workflow. An editable install reads its checkout.
TEMPLATE = _PACKAGE / "template" if (_PACKAGE / "template").is_dir() else _PACKAGE.parents[1]
# Every Snakefile that `snrbench init` writes imports this name, so it must stay here.
WORKFLOW = str(TEMPLATE / "workflow" / "Snakefile")
