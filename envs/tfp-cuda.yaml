# TensorFlow Probability's jobs on a GPU. Its CUDA libraries differ from PyTorch's.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - numpy=2.4.6
  - pip
  - pip:
      - arviz-stats==0.8.0
      - charset-normalizer==3.5.3
      - clevercsv==0.8.5
      - filelock==4.7.0
      - netcdf4==1.7.6
      - pandas==3.1.2
      - pooch==1.9.0
      - pydantic==2.14.4
      - pyyaml==6.0.5
      - safetensors==0.8.0
      - scikit-learn==1.9.1
      - scipy==1.17.1
      - tensorflow[and-cuda]==2.22.0
      - tensorflow-probability==0.25.0
      - tf-keras==2.22.0
      - tqdm==4.70.2
      - typer==0.29.5
      - xarray==2026.9.0
