# Which estimator, M and K should train this model, with 16 samples a point?
experiments:
  conv:
    model: {name: conv_vae.py:ConvVae, latent: 4}
    data: {name: digits}
    train:
      runs: [{estimator: iwae, K: 16}, {estimator: dreg, K: 16}]
      epochs: 10
      learning_rate: 1e-2
    snr:
      runs: [{estimator: iwae, K: 16}]
      estimators: [iwae, dreg, piwae]
      M: [1, 4]
      K: [4, 16]
      max_samples: 16
      replicates: 200
      reference_K: 200
    evaluate: {samples: 500}
