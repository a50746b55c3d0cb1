# The default study: offline, and a few minutes on two cores. README.md here lists every key.
backends: [torch, tfp]
device: auto
seed: 0
dtype: float32

experiments:
  # The paper's model, but smaller and farther from its optimum. In the paper's own setting,
  # SNR(φ) soon falls below what a few thousand replicates can read.
  gaussian:
    model: {name: gaussian, dim: 5, points: 8, offset: 0.1}
    snr:
      estimators: [vae, iwae, "ciwae:beta=0.5", piwae, dreg, stl]
      M: [1, 10, 100]
      K: [1, 10, 100, 1000]
      max_samples: 1000
      replicates: 2000

  # Two ways to spend 16 samples a point, on scikit-learn's 8×8 handwritten digits.
  digits:
    model: {name: vae, latent: 8, hidden: [64]}
    data: {name: digits}
    train:
      runs:
        - {estimator: vae, M: 16, K: 1}
        - {estimator: iwae, M: 1, K: 16}
      epochs: 60
      batch_size: 20
      learning_rate: 3e-3
    snr:
      estimators: [vae, iwae, "ciwae:beta=0.5", piwae, dreg, stl]
      M: [1, 8]
      K: [1, 8, 64]
      max_samples: 64
      replicates: 400
      batch_size: 20
    evaluate: {samples: 5000}
