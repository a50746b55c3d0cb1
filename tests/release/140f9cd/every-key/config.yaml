# Every key and built-in name of the release. It is planned, and never run.
backends: [torch, tfp]
device: cpu
gpu: true
cluster: {gpu_type: a100, gpu_partition: gpus, max_minutes: 60}
seed: 5
dtype: float32
experiments:
  gaussian:
    model: {name: gaussian, dim: [2, 3], points: 8, offset: 0.1, variance: 0.7}
    backends: [torch]
    train:
      runs:
        - {estimator: "ciwae:beta=0.2", M: 2, K: 4, learning_rate: [0.1, 0.01]}
        - {estimator: ciwae, K: 2}
        - {estimator: miwae, M: 2, K: 2}
      epochs: 4
      batch_size: 2
      learning_rate: 0.03
      schedule: constant
      seeds: [1, 2]
      checkpoint_minutes: 1
    snr:
      estimators:
        [vae, iwae, ciwae, piwae, dreg, stl, rws, rws_dreg, "vr_iwae:alpha=0.2", "vr_dreg:0.2",
         jvi, reinforce, vimco, "ovis:gamma=1"]
      M: [1, 2]
      K: [1, 4, 64]
      grid: axes
      max_samples: 8
      replicates: auto
      precision: 0.1
      max_replicates: 500
      max_draws: 1000
      batch_size: 4
      epochs: [0, 4]
      runs: [{estimator: iwae, M: 2, K: 2}]
      seeds: [2]
    evaluate: {samples: 100, points: 4, epochs: [2]}
    advice: {samples: [4, 8], seconds: [0.01]}
  mixture:
    model: {name: gmm, components: 4, separation: 3, points: 16, offset: 0.2}
    train: {}
    snr: {}
  deep:
    model:
      name: vae
      stochastic_layers: 2
      latent: 3
      hidden: [4, 4]
      top_latent: 2
      top_hidden: [3]
      likelihood: gaussian
    data: {name: file, path: points.csv, test_path: points.csv, divide_by: 2, drop: [a], keep: [b]}
    train: {}
    snr: {reference_K: 10}
  network:
    model: {name: sbn, layers: [4, 2]}
    data: {name: mnist, validation: 100, mirrors: ["http://127.0.0.1:9/mnist"]}
    train: {}
  digits: {model: vae, data: digits, backends: torch, train: {}}
  fixed: {model: vae, data: mnist-fixed, backends: torch, train: {}}
  fashion: {model: vae, data: fashion-mnist, backends: torch, train: {}}
  omniglot: {model: vae, data: omniglot, backends: torch, train: {}}
  own:
    model:
      name: mine.py:Model
      tfp: mine_tfp.py:Model
      weights: weights.safetensors
      latent: 1
      args: {scale: 0.5}
    data: {path: points.csv, test: 2, binarize: true, fingerprint: 13dd533ca11a4e30}
    train: {runs: [{estimator: "estimators.py:blend:share=0.9", K: 2}]}
