"""The sizes past which input is refused, before any work starts. Each is well above real use."""

from snrbench.core.errors import check_limit

CONFIG_BYTES = 2**20  # of a config file
CONFIG_VALUES = 100_000  # its keys and values, with aliases expanded
CONFIG_DEPTH = 32
EXPERIMENT_BYTES = 100_000  # of an experiment's settings, which are one argument of a command
EXPERIMENTS = 1000  # after sweeps are expanded
JOBS = 100_000
CELLS = 10_000  # of an snr section. The job that times them takes them as one argument
ESTIMATORS = 32  # in one SNR job
SAMPLES = 10**7  # M·K: one point's log weights are held whole
REPLICATES = 10**9
TRAINING_SAMPLES = 10**6  # batch_size·M·K: a training step holds its batch whole
UNCUT_ACTIVATIONS = 2**29  # of a step of `loss` that has to hold them all: about 5 GB
EPOCHS = 10**6
PARAMETERS = 10**7
STATES = 4096  # of the discrete latents, in a sum over them
COMPONENTS = 1000  # of the mixture
DATA_VALUES = 2 * 10**7  # points·dim of the Gaussian model, or points·components of the mixture
FILE_VALUES = 10**8  # in a data file
SPARSE_VALUES = 2 * 10**8  # that a sparse one stores
FILE_BYTES = 2**31  # of a data file, unpacked
LINE_CHARACTERS = 2**24  # of a CSV
SEED = 2**63 - 1


def check_size(values: int) -> None:
    check_limit("its number of values", values, FILE_VALUES, "Use a part of the data")
