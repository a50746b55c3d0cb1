"""The 8×8 handwritten digits (Alpaydin and Kaynak, UCI) that scikit-learn ships."""

import numpy as np

from snrbench.data import Data, draw_pixels
from snrbench.streams import stream

FEATURES = 64
TRAINING_POINTS = 1500  # the first ones; the other 297 are the test set


def load_digits(validation: int = 0) -> Data:
    """The last `validation` training points are left out."""
    from sklearn import datasets  # slow to import, and planning needs only the sizes

    images = (datasets.load_digits().data / 16).astype(np.float32)
    test = draw_pixels(images[TRAINING_POINTS:], stream(0, "test binarization"))
    return Data(images[: TRAINING_POINTS - validation], test, binarize=True)
