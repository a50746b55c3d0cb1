# An estimator with a learned scale, beside a built-in one that learns and two that don't.
backends: [torch]
experiments:
  rebar:
    model: {name: sbn, layers: [8]}
    data: {name: digits}
    train:
      runs:
        - {estimator: rebar.py:Rebar, K: 4}
        - {estimator: nvil, K: 4}
        - {estimator: reinforce, K: 4}
      epochs: 5
      learning_rate: 1e-2
    snr:
      runs: [{estimator: nvil, K: 4}]
      estimators: [rebar.py:Rebar, nvil, reinforce, vimco]
      K: [1, 4]
      replicates: 400
