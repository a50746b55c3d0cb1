# yaml-language-server: $schema=schema.json
# Which estimator trains discrete latents best? docs/discrete-study.md has the results.
backends: [torch]

experiments:
  # Each run has 4 samples a point, but exact, which sums over all 64 states.
  categorical:
    model: {name: categorical, latent: 3, classes: 4, hidden: [32]}
    data: {name: digits, validation: 200}
    train:
      runs:
        - {estimator: st, K: 4}
        - {estimator: "gumbel:tau=1", K: 4}
        - {estimator: "gumbel:tau=0.3", K: 4}
        - {estimator: "gumbel:tau=0.1", K: 4}
        - {estimator: "gumbel_st:tau=1", K: 4}
        - {estimator: "reinmax:tau=1", K: 4}
        - {estimator: vargrad, K: 4}
        - {estimator: vimco, K: 4}
        - {estimator: exact}
      epochs: 20
      batch_size: 50
      learning_rate: [1e-2, 3e-2]
      seeds: [0, 1, 2]
    evaluate: {samples: 500}
    snr:
      runs: [{estimator: exact}]
      seeds: [0]
      epochs: [5]
      estimators:
        [st, "gumbel:tau=1", "gumbel:tau=0.3", "gumbel:tau=0.1", "gumbel_st:tau=1", "gumbel_st:tau=0.3",
         "gumbel_st:tau=0.1", "reinmax:tau=1", vargrad, vimco, exact]
      K: [4]
      batch_size: 20
      reference_K: 500

  # VIMCO's SNR(φ) falls with K while that of OVIS rises. Every value has an exact one beside it.
  mixture:
    model: {name: gmm, components: 3, points: 8}
    backends: [torch, tfp]
    snr:
      estimators: [reinforce, vimco, ovis, rws]
      K: [1, 3, 10, 30, 100, 300, 1000]
