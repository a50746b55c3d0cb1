"""What a scheduler is asked for. No result depends on it."""

from typing import Annotated

from pydantic import AfterValidator, Field

from snrbench.config.fields import Count, Section, Text

# These names go into a scheduler's command line, so their characters are restricted.
_Name = Annotated[Text, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.,-]*$")]


def _one_type(name: str) -> str:
    if "," in name:
        raise ValueError(f"a job can ask for only one type of GPU, such as {name.split(',')[0]}")
    return name


class Cluster(Section):
    gpu_type: Annotated[_Name, AfterValidator(_one_type)] | None = None
    gpu_partition: _Name | None = None
    max_minutes: Count = 240
