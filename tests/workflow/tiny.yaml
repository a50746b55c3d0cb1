device: cpu
experiments:
  toy:
    model: {name: gaussian, dim: 2, points: 4, offset: 0.3}
    snr: {estimators: [iwae, "ciwae:beta=0.5"], M: [1, 2], K: [1, 30], max_samples: 30, replicates: 500}
  images:
    model: {name: vae, latent: 2, hidden: [8]}
    train: {runs: [{estimator: piwae, M: 2, K: 3}], epochs: 2, batch_size: 100, learning_rate: 1e-2}
    snr: {estimators: [iwae, dreg], K: [4], replicates: 200, reference_K: 200}
    evaluate: {samples: 100, points: 50}
  sweep:
    model: {name: gaussian, dim: [1, 1000], points: 1, offset: 0.001}
    backends: [torch]
    snr: {estimators: [iwae, stl], K: [1, 10], replicates: auto, max_replicates: 200}
  narrow:
    model: {name: gaussian, dim: 2, points: 2, variance: 0.25}
    backends: [torch]
    train: {epochs: 3}
    snr: {K: [4], replicates: 2}
