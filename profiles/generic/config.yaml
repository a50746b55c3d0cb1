# snakemake --profile profiles/generic --configfile config/paper.yaml
# Keep the pair of commands for your scheduler, and add your queue and account to the first.
# profiles/pbs, sge, lsf and slurm are each made for one of them.
executor: cluster-generic

# PBS
cluster-generic-submit-cmd: >-
  qsub -V -N snrbench -j oe -o logs/ -l walltime=$(({resources.runtime} * 60))
  -l select=1:ncpus={threads}:mem={resources.mem_mb}mb$(test {resources.gpu} = 0 ||
  echo :ngpus={resources.gpu})
cluster-generic-cancel-cmd: qdel

# SGE. Sites name their parallel environment and their GPU resource differently.
# cluster-generic-submit-cmd: >-
#   qsub -terse -V -cwd -S /bin/sh -N snrbench -j y -o logs/
#   -l h_rt=$(({resources.runtime} * 60)),mem_free={resources.mem_mb}M
#   $(test {threads} = 1 || echo -pe smp {threads})
#   $(test {resources.gpu} = 0 || echo -l gpu={resources.gpu})
# cluster-generic-cancel-cmd: qdel

# LSF
# cluster-generic-submit-cmd: >-
#   bsub -J snrbench -o logs/%J.log -n {threads} -W {resources.runtime}
#   -R "span[hosts=1] rusage[mem={resources.mem_mb}MB]"
#   $(test {resources.gpu} = 0 || echo -gpu num={resources.gpu}) <
# cluster-generic-cancel-cmd: bkill

# Slurm
# cluster-generic-submit-cmd: >-
#   sbatch --parsable -J snrbench -o logs/%j.log -c {threads} -t {resources.runtime}
#   --mem {resources.mem_mb} $(test {resources.gpu} = 0 || echo --gpus {resources.gpu})
# cluster-generic-cancel-cmd: scancel

# A job reports its own end, through a file. This command is asked about one that hasn't, and finds
# those that were deleted or killed. While the scheduler doesn't answer, a job counts as running.
cluster-generic-status-cmd: |-
  exec 2>/dev/null
  status() {
    job=${1%;*}
    if {
      qstat "$job" | grep -E "^${job%%.*}\b.* [BEHMQRSTUW] " ||
        qstat -j "$job" | grep '^job_number' ||
        bjobs -noheader -o stat "$job" | grep -E 'PEND|PROV|RUN|SUSP|UNKWN|WAIT' ||
        squeue --noheader --jobs "$job" | grep .
    } >/dev/null; then
      echo running
    elif {
      qstat "$job" 2>&1 | grep -E 'Unknown Job Id|Job has finished|[0-9] [CF] ' ||
        qstat -j "$job" 2>&1 | grep 'jobs do not exist' ||
        bjobs -noheader -o stat "$job" 2>&1 | grep -E 'DONE|EXIT|ZOMBI|> is not found' ||
        squeue --noheader --states all --jobs "$job" 2>&1 | grep -E "Invalid job id|^ *$job "
    } >/dev/null; then
      echo failed
    else
      echo running
    fi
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
