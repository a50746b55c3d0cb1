# snakemake --profile profiles/generic --configfile config/paper.yaml
# Keep the pair of commands for your scheduler, and add your queue and account to the first.
executor: cluster-generic

# PBS
cluster-generic-submit-cmd: >-
  qsub -V -N snrbench -j oe -o logs/ -l walltime=$(({resources.runtime} * 60))
  -l select=1:ncpus={threads}:mem={resources.mem_mb}mb:ngpus={resources.gpu}
cluster-generic-cancel-cmd: qdel

# SGE. Sites name their parallel environment and their GPU resource differently.
# cluster-generic-submit-cmd: >-
#   qsub -terse -V -cwd -N snrbench -j y -o logs/ -pe smp {threads}
#   -l h_rt=$(({resources.runtime} * 60)),mem_free={resources.mem_mb}M,gpu={resources.gpu}
# cluster-generic-cancel-cmd: qdel

# LSF
# cluster-generic-submit-cmd: >-
#   bsub -J snrbench -o logs/%J.log -n {threads} -W {resources.runtime}
#   -R "span[hosts=1] rusage[mem={resources.mem_mb}MB]"
#   $(test {resources.gpu} = 0 || echo -gpu num={resources.gpu}) <
# cluster-generic-cancel-cmd: bkill

# Slurm. profiles/slurm does more.
# cluster-generic-submit-cmd: >-
#   sbatch --parsable -J snrbench -o logs/%j.log -c {threads} -t {resources.runtime}
#   --mem {resources.mem_mb} $(test {resources.gpu} = 0 || echo --gpus {resources.gpu})
# cluster-generic-cancel-cmd: scancel

# For any of the four. A job that has left the queue counts as a success, and Snakemake fails it
# if its output is missing. That also catches a job that the scheduler killed.
cluster-generic-status-cmd: |-
  exec 2>/dev/null
  status() {
    job=$(echo "$1" | grep -oE '[0-9][^ >;]*' | head -n 1)
    if { qstat "$job" | grep -qE "^${job%%.*}\b.* [BEHQRSTW] " ||
      qstat -j "$job" ||
      bjobs -noheader -o stat "$job" | grep -qE 'PEND|PROV|RUN|SUSP|WAIT' ||
      squeue --noheader --jobs "$job" | grep -q .
    } >/dev/null; then echo running; else echo success; fi
  }
  status
max-status-checks-per-second: 1

jobs: 100 # queued or running at once
local-cores: 1 # the login node only fetches the data
# Each retry asks for more memory and time. One that moves a training on doesn't count.
retries: 3
latency-wait: 60
show-failed-logs: true
# Outputs are written atomically, so those that a failed bundle leaves are whole.
keep-incomplete: true
# Small jobs share a submission. They take turns, on one GPU and in one job's memory.
group-components: {small: 50}
resources: {turn: 1}
set-resource-scopes: {turn: local}
