# Two new estimators beside the ones that they have to beat.
backends: [torch]
experiments:
  mine:
    model: {name: gaussian, dim: 5, points: 8, offset: 0.03}
    snr:
      estimators:
        - iwae
        - dreg
        - new_estimator.py:blend:share=0.9
        - new_estimator.py:antithetic
      K: [1, 10, 100]
