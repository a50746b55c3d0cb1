"""What a scheduler is asked for. No result depends on it."""

from typing import Annotated

from pydantic import Field

from snrbench.config.fields import Count, Section, Text

# These names go into a scheduler's command line, so their characters are restricted.
_Name = Annotated[Text, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.,-]*$")]


class Cluster(Section):
    gpu_type: _Name | None = None
    gpu_partition: _Name | None = None
    max_minutes: Count = 240
