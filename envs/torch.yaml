# The jobs that run on PyTorch.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      # Snakemake builds environments in .snakemake/conda/, so ../.. is the checkout.
      - --constraint ../../constraints.txt
      - --editable ../..[torch]
