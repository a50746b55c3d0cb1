"""Points drawn from the Gaussian mixture."""

from snrbench.architectures import Array, Gmm
from snrbench.data import Data
from snrbench.streams import stream


def draw_mixture(model: Gmm, points: int, seed: int) -> Data:
    def split(name: str) -> Array:
        random = stream(seed, f"{name} points", "mixture")
        means = model.truth["means"][random.integers(model.components, size=points)]
        return means + random.standard_normal(means.shape)

    return Data(split("training"), split("test"), False, split("validation"))
