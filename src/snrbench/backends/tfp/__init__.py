"""TFP: surrogate objectives over `tfp.distributions`, under `GradientTape`."""

import os
from pathlib import Path

# TensorFlow reads these when it is imported.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
# Snakemake states a job's threads in OpenMP's variable, which TensorFlow ignores.
if "OMP_NUM_THREADS" in os.environ:
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", os.environ["OMP_NUM_THREADS"])
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")

# TensorFlow prints banners as it loads, before it reads the log level. Those would bury a
# job's progress and errors. A failed import still raises.
_stderr = os.dup(2)
try:
    with Path(os.devnull).open("w") as _nowhere:
        os.dup2(_nowhere.fileno(), 2)
        # By this path, TFP doesn't load tf_keras and distutils only to check their versions.
        import tensorflow_probability.python.distributions  # noqa: F401
finally:
    os.dup2(_stderr, 2)
    os.close(_stderr)
