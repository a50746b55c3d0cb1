# yaml-language-server: $schema=schema.json
# The default study: small and offline. README.md here lists every key.
backends: [torch, tfp]
device: auto
seed: 0
dtype: float32

experiments:
  # A small version of the paper's Gaussian study. paper-gaussian.yaml is the full one.
  gaussian:
    model: {name: gaussian, dim: 5, points: 8, offset: 0.03}
    snr:
      estimators: &all [vae, iwae, "ciwae:beta=0.5", piwae, dreg, stl]
      grid: axes # K at M = 1, and M at K = 1
      M: [1, 10, 100]
      K: [1, 10, 100, 1000]
      replicates: 1000

  # How to spend 16 samples a point, on scikit-learn's 8×8 handwritten digits.
  digits:
    model: {name: vae, latent: 8, hidden: [64]}
    data: {name: digits}
    train:
      runs:
        - {estimator: iwae, M: 1, K: 16}
        - {estimator: vae, M: 16, K: 1}
      epochs: 40
      batch_size: 20
      learning_rate: 3e-3
    snr:
      estimators: *all
      grid: axes
      M: [1, 8, 16]
      K: [1, 8, 16, 64]
      replicates: 400
      batch_size: 20
      reference_K: 2000
    evaluate: {samples: 5000}
    advice: {samples: 16, trial: {}} # which estimator, M, K and rate train best

  # Optimising the Gaussian model from a start far from its optimum.
  optimise:
    model: {name: gaussian, dim: 5, points: 64, offset: 0.5}
    backends: [torch]
    train:
      runs: [{estimator: iwae, K: 100}, {estimator: dreg, K: 100}, {estimator: vae, M: 100}]
      epochs: 600
      batch_size: 64
      learning_rate: 3e-2
      schedule: burda

  # In many dimensions the weights collapse, and the law doesn't set in.
  dimension:
    model: {name: gaussian, dim: [20, 200], points: 1, offset: 0.02}
    backends: [torch]
    snr: {estimators: [iwae, dreg], K: [1, 10, 100], replicates: 1000}
