"""What every model family's section has in common."""

from typing import TYPE_CHECKING, ClassVar, Self

from snrbench.core import limits
from snrbench.core.errors import check_limit
from snrbench.core.models import Model
from snrbench.pipeline.config.data import DataSet
from snrbench.pipeline.config.fields import Section
from snrbench.pipeline.config.paths import Folders
from snrbench.pipeline.config.points import DrawnPoints


class ModelSection(Section):
    """What planning asks of any model's section. The defaults suit a network on a data set."""

    record: ClassVar[type[Model]]
    unswept: ClassVar[tuple[str, ...]] = ()  # the keys at which a list is no sweep

    if TYPE_CHECKING:  # a field here would come first in the JSON, and so change the digests

        @property
        def name(self) -> str: ...

    def build(self, features: int) -> Model:
        raise NotImplementedError

    def outline(self, features: int) -> Model:
        """The model whose sizes planning assumes."""
        return self.build(features)

    def check_size(self, features: int) -> None:
        count = self.build(features).parameter_count
        check_limit("the model's number of parameters", count, limits.PARAMETERS, "Make it smaller")

    def drawn_points(self, seed: int) -> DrawnPoints | None:
        """The points of a synthetic model."""
        return None

    def binary(self, data: DataSet) -> bool:
        """Whether the points are intensities, from which binary pixels are drawn."""
        return not self.record.synthetic

    @property
    def width(self) -> int:
        """The work of a sample. It decides which jobs get a GPU, so it is part of the results."""
        return 1000

    @property
    def backends(self) -> list[str]:
        """The backends that it is written for. A user's model starts as on the first."""
        return ["torch", "tfp"]

    def located(self, folders: Folders) -> Self:
        """With the paths and fingerprints of the files that it names."""
        return self
