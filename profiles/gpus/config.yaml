# snakemake --profile profiles/gpus --configfile config/paper.yaml
# A workstation: each job that asks for a GPU has one to itself. CUDA_VISIBLE_DEVICES picks which.
__use_yte__: true
__definitions__:
  - from snrbench.jobs.gpus import visible_gpus

cores: all
config: [gpu=true]
resources:
  gpu: ?len(visible_gpus())
