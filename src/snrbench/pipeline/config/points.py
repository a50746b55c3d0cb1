"""The settings of the points that a synthetic model draws. They go into the jobs' digests."""

from typing import ClassVar, TypeAlias

from pydantic import BaseModel

from snrbench.core.models import Gmm
from snrbench.data import Data
from snrbench.data.synthetic import draw_mixture, draw_points


class GaussianPoints(BaseModel, frozen=True):
    dim: int
    points: int
    seed: int

    @property
    def features(self) -> int:
        return self.dim

    def load(self, binary: bool) -> Data:
        return draw_points(self.dim, self.points, self.seed)


class MixturePoints(BaseModel, frozen=True):
    features: ClassVar[int] = Gmm.features
    components: int
    separation: float
    points: int
    seed: int

    def load(self, binary: bool) -> Data:
        return draw_mixture(Gmm(self.components, self.separation), self.points, self.seed)


DrawnPoints: TypeAlias = GaussianPoints | MixturePoints
