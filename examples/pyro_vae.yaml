experiments:
  pyro:
    model: {name: pyro_vae.py:model, guide: pyro_vae.py:guide}
    data: digits
    train:
      runs: [{estimator: iwae, K: 16}, {estimator: dreg, K: 16}]
      epochs: 10
      batch_size: 50
      learning_rate: 1e-2
    snr:
      runs: [{estimator: iwae, K: 16}]
      estimators: [iwae, dreg]
      K: [4, 16]
      replicates: 200
      reference_K: 200
    evaluate: {samples: 500}
