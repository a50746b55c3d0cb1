# snakemake --profile profiles/gpus --configfile config/paper.yaml
# A workstation: each job that asks for a GPU has one to itself. CUDA_VISIBLE_DEVICES picks which.
cores: all
config: [gpu=true]
resources:
  gpu: 64 # at most. The workflow lowers it to the number of GPUs that it finds
