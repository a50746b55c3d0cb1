# With no data, an epoch is one step, and log p(x) is the model's evidence.
experiments:
  schools:
    model: eight_schools.py:EightSchools
    data: none
    train:
      runs: [{estimator: iwae, K: 16}, {estimator: dreg, K: 16}]
      epochs: 400
      learning_rate: 3e-2
    snr:
      runs: [{estimator: dreg, K: 16}]
      estimators: [iwae, dreg]
      K: [4, 64]
      replicates: 400
