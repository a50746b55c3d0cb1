experiments:
  answers:
    model: item_response.py:ItemResponse
    data: item_response.py:answers
    train:
      runs: [{estimator: iwae, K: 8}, {estimator: dreg, K: 8}]
      epochs: 20
      batch_size: 50
      learning_rate: 1e-2
    snr:
      runs: [{estimator: iwae, K: 8}]
      estimators: [iwae, dreg]
      K: [8, 64]
      replicates: 200
      reference_K: 500
