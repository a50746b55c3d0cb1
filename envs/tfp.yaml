# The jobs that run on TensorFlow Probability, whose CUDA libraries differ from PyTorch's.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      # Snakemake builds environments in .snakemake/conda/, so ../.. is the checkout.
      - --constraint ../../constraints.txt
      - --editable ../..[tfp]
