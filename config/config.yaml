# yaml-language-server: $schema=schema.json
# The default study: the paper in miniature, and offline. README.md here lists every key.
backends: [torch, tfp]
device: auto
seed: 0
dtype: float32

experiments:
  # The finding: more importance samples help θ and starve φ. paper-gaussian.yaml is the full study.
  gaussian:
    model: {name: gaussian, dim: 5, points: 8, offset: 0.03}
    snr:
      estimators: [vae, iwae, dreg]
      grid: axes # K at M = 1, and M at K = 1
      M: [1, 10, 100]
      K: [1, 10, 100, 1000]
      replicates: 1000

  # The remedy: the paper's five runs and dreg, with 16 samples a point in place of its 64.
  digits:
    model: {name: vae, latent: 8, hidden: [64]}
    data: {name: digits}
    backends: [torch]
    train:
      runs:
        - {estimator: iwae, M: 1, K: 16}
        - {estimator: piwae, M: 4, K: 4}
        - {estimator: miwae, M: 4, K: 4}
        - {estimator: "ciwae:beta=0.5", M: 1, K: 16}
        - {estimator: vae, M: 16, K: 1}
        - {estimator: dreg, M: 1, K: 16}
      epochs: 30
      batch_size: 20
      learning_rate: 3e-3
      seeds: [0, 1, 2]
    snr:
      seeds: [0]
      epochs: [3, 10, 30]
      estimators: [vae, iwae, piwae, "ciwae:beta=0.5", dreg]
      M: [1, 4]
      K: [4, 16]
      max_samples: 16
      replicates: 100
      batch_size: 20
      reference_K: 500
    evaluate: {samples: 1000}

  # Where the law stops holding: in many dimensions, the weights collapse.
  dimension:
    model: {name: gaussian, dim: [5, 200], points: 1, offset: 0.02}
    backends: [torch]
    snr: {estimators: [iwae, dreg], K: [1, 10, 100, 1000], replicates: 500}
