# Jobs that disturb their own Slurm. `held` is pre-empted, and then runs through an outage.
from snrbench.pipeline.workflow.overrides import mend_executors

mend_executors()
shell.prefix("await() {{ until \"$@\"; do sleep 0.2; done; }}; ")


rule all:
    input:
        "held",
        "late",


rule held:
    output:
        "held",
    shell:
        "echo $SLURM_JOB_ID >>attempts; await test -e stopped; touch {output}"


rule stop_slurm:
    output:
        "stopped",
    localrule: True
    shell:
        """
        await test -s attempts
        sbatch --partition urgent --exclusive --output /dev/null --wrap true
        await awk 'END {{exit NR < 2}}' attempts
        for daemon in $(cat /run/slurm-test/slurmctld.pid /run/slurm-test/slurmdbd.pid); do
            kill $daemon
            await test ! -e /proc/$daemon
        done
        (
            await grep -q "waits for the scheduler" console
            await grep -q "doesn't answer" console
            slurmdbd
            slurmctld
        ) >/dev/null 2>&1 &
        touch {output}
        """


rule late:
    input:
        "stopped",
    output:
        "late",
    shell:
        "touch {output}"
