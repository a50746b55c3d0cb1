"""What is refused before any work starts. Each lies well above real use."""

EXPERIMENTS = 1000  # after sweeps are expanded
JOBS = 100_000
ESTIMATORS = 32  # in one SNR job
SAMPLES = 10**7  # M·K: one point's log weights are held whole
REPLICATES = 10**9
TRAINING_SAMPLES = 10**6  # batch_size·M·K: a training step holds its batch whole
EPOCHS = 10**6
PARAMETERS = 10**7
COMPONENTS = 1000  # of the mixture
DATA_VALUES = 2 * 10**7  # points·dim of the Gaussian model, or points·components of the mixture
FILE_VALUES = 10**8  # in a data file
FILE_BYTES = 2**30  # of a data file, unpacked
SEED = 2**63 - 1
