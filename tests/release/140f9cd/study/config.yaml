device: cpu
dtype: float64
seed: 3
experiments:
  built_in:
    model: {name: vae, latent: 2, hidden: [3]}
    data: {path: points.csv, validation: 4, test: 4}
    train: &train
      runs: [{estimator: dreg, M: 2, K: 3}]
      epochs: 3
      batch_size: 4
      learning_rate: 0.02
      schedule: burda
      seeds: [0, 1]
    snr: &snr
      estimators: [iwae, ciwae]
      M: [2]
      K: [3]
      replicates: 40
      reference_K: 20
      seeds: [0]
    evaluate: &evaluate {samples: 64, points: 3}
  own:
    model: {name: mine.py:Model, tfp: mine_tfp.py:Model, latent: 1}
    data: {path: points.csv, validation: 4, test: 4}
    train: *train
    snr: *snr
    evaluate: *evaluate
