# The jobs that need no framework: data, collection, comparison and the report.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      # Snakemake builds environments in .snakemake/conda/, so ../.. is the checkout.
      - --constraint ../../constraints.txt
      - --editable ../..
