# The settings of Mattei and Frellsen's notebook, with iwae as there, and dreg beside it.
experiments:
  miwae:
    model: miwae.py:Miwae
    data: {name: miwae.py:incomplete, missing: keep, test: 0}
    train:
      runs: [{estimator: iwae, K: 20}, {estimator: dreg, K: 20}]
      epochs: 2001
      batch_size: 64
    snr:
      runs: [{estimator: iwae, K: 20}]
      estimators: [iwae, dreg]
      K: [2, 20]
      replicates: 200
      reference_K: 500
