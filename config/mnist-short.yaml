# yaml-language-server: $schema=schema.json
# The five runs of the paper's Table 1, for the first three stages of the schedule.
# docs/mnist-study.md has its results.
backends: [torch]

experiments:
  mnist:
    model: {name: vae, latent: 50, hidden: [200, 200]}
    data: {name: mnist} # downloaded; add `path: some/folder` if you have the files
    train:
      runs:
        - {estimator: iwae, M: 1, K: 64}
        - {estimator: piwae, M: 8, K: 8}
        - {estimator: miwae, M: 8, K: 8}
        - {estimator: "ciwae:beta=0.5", M: 1, K: 64}
        - {estimator: vae, M: 64, K: 1}
      epochs: 13
      batch_size: 20
      learning_rate: 1e-3
      schedule: burda
    snr:
      runs: [{estimator: iwae, M: 1, K: 64}]
      epochs: [1, 4, 13]
      estimators: [vae, iwae, "ciwae:beta=0.5", dreg]
      K: [1, 8, 64]
      replicates: 200
      reference_K: 500
    evaluate: {samples: 5000, points: 1000, epochs: [1, 4, 13]}
