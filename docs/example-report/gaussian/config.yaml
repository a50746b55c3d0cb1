backends: [torch, tfp]
device: auto
gpu: false
seed: 0
dtype: float32
experiments:
  gaussian:
    model: {name: gaussian, dim: 5, points: 8, offset: 0.03, variance: 0.6666666666666666}
    snr:
      estimators: [vae, iwae, dreg]
      M: [1, 10, 100]
      K: [1, 10, 100, 1000]
      grid: axes
      replicates: 1000
