# yaml-language-server: $schema=schema.json
# A trial: which estimator, M, K and rate train best with 16 samples a point? See docs/advice.md.
backends: [torch]

experiments:
  advice:
    model: {name: vae, latent: 8, hidden: [64]}
    data: {name: digits}
    advice: {samples: 16, trial: {}}
