"""What the Snakefile's rules ask of the plan, and what happens when a study starts and ends."""

import os
import sys
import sysconfig
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

from snakemake.io import ancient

from snrbench.core.errors import UserError
from snrbench.core.extras import require_backend
from snrbench.core.memory import named_limit, reserve_less
from snrbench.pipeline.config.load import default_config, workflow_study
from snrbench.pipeline.job import Job
from snrbench.pipeline.kinds.train_model import TrainJob
from snrbench.pipeline.plan import Plan, save_study
from snrbench.pipeline.running import forks
from snrbench.pipeline.running.attempts import forget_failures, lock_directory
from snrbench.pipeline.running.current import is_current
from snrbench.pipeline.running.gpus import SHARED_GPUS, visible_gpus
from snrbench.pipeline.running.spares import forget_deleted, forget_spares
from snrbench.pipeline.running.stale import keep_stale, stale_notice
from snrbench.pipeline.sources import versioned
from snrbench.pipeline.workflow import conda
from snrbench.pipeline.workflow.overrides import console, dag, jobs, mend_executors
from snrbench.pipeline.workflow.requests import Requests
from snrbench.pipeline.workflow.stacks import Stacks
from snrbench.report.words import findings_of

Kind = type[Job]
_FIRST_PAGES = "reports/index.html", "reports/leaderboard.html"


def count_gpus(workflow: Any) -> None:
    """Lower a workstation profile's `gpu` to the number of GPUs that this machine has."""
    if workflow.is_main_process and workflow.local_exec and "gpu" in workflow.global_resources:
        jobs.limit_resource(workflow, "gpu", len(visible_gpus()) or 1)


class Rules:
    """Each public method up to `start` gives a rule's directive, for that rule's kind of job."""

    def __init__(self, workflow: Any, checkpoints: Any):
        self.workflow, self.checkpoints = workflow, checkpoints
        self.folder = Path(workflow.basedir)  # that of the Snakefile
        if provider := workflow.storage_settings.default_storage_provider:
            raise UserError(
                f"snrbench can't keep its files in the storage provider {provider}, since its jobs "
                "share checkpoints and locks in one folder. Remove default-storage-provider, run "
                "in a folder that every node sees, and copy results/ and reports/ afterwards"
            )
        # Where HDF5's locks fail, as on some shared file systems, every dataset would seem damaged.
        os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")
        reserve_less()
        # The default config is read here, since `configfile:` would merge its experiments in.
        files = [Path(file) for file in workflow.overwrite_configfiles or []]
        study = versioned(workflow_study(workflow.config, files, default_config(self.folder)))
        self.plan, self.config = Plan(study), study.config
        self.requests = Requests(self.plan)
        self._request = cache(lambda output, n: self.requests.request(self.plan.jobs[output], n))
        self._outdated = cache(lambda path: path.exists() and not is_current(self.plan.jobs[path]))
        self._reached: dict[Path, int] = {}
        self._dag: Any = None
        self._held = ExitStack()  # the directory's lock, until Snakemake ends
        self._conda = conda.is_used(workflow)
        mend_executors()
        jobs.name_groups(workflow, (one.name for one in self.requests.bundles.values()), "small")
        if workflow.remote_exec:
            jobs.limit_resource(workflow, "turn", 1)
            unasked = self.config.device == "auto" and not self.config.gpu
            if unasked and "SLURM_JOB_ID" in os.environ:
                # Slurm sets this only for a job with GPUs. A CPU job would see others' GPUs.
                os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
        elif notice := stale_notice(self.plan.grids):
            print(notice, file=sys.stderr)
        # Jobs use the snrbench that planned them, even if its environment isn't active.
        scripts = conda.PACKAGE.resolve() / "bin" if self._conda else sysconfig.get_path("scripts")
        os.environ["PATH"] = os.pathsep.join([str(scripts), *os.get_exec_path()])

    def inputs(self, kind: Kind) -> Callable[..., list[str]]:
        def files(wildcards: Any) -> list[str]:
            if self._dag is not self.workflow.dag:
                self._dag = self.workflow.dag
                self._before_the_dag()
            job = self.plan.job(kind, wildcards)
            if earlier := job.awaits:
                # This raises until that job has run. Snakemake then asks for the inputs again.
                getattr(self.checkpoints, earlier.rule).get(**earlier.wildcards)
                self.plan.update(job)
            # A checkpoint is the same however long its run goes on, so more training reruns none
            # of its readers. If the run's other settings change, so do the readers' file names.
            after = [job.checkpoint.training.curves] if job.checkpoint else []
            if self.workflow.is_main_process and (first := self._stacks.first(job)):
                after.append(first)
            return [*map(str, self.plan.made_from[job.output]), *map(ancient, map(str, after))]

        return files

    def _before_the_dag(self) -> None:
        """What needs objects of Snakemake's that don't yet exist when the Snakefile is read."""
        workflow = self.workflow
        if workflow.remote_exec:
            jobs.keep_going(workflow)
        # A submission runs the jobs that it is given.
        outdated = self._outdated if workflow.is_main_process else lambda _: False
        dag.decide_reruns(workflow, self.plan, outdated)
        dag.delete_checkpoints_too(workflow.dag, self.plan)
        count_gpus(workflow)
        cores = (workflow.resource_settings.cores or 1) if self._runs_here else 0
        self._stacks = Stacks(self.requests, cores, lambda one: not one.exists() or outdated(one))
        executing = workflow.is_main_process and workflow.executor_plugin and not workflow.dryrun
        said, targets = workflow.output_settings, map(Path, self.plan.targets)
        if (
            executing
            and self._runs_here
            and not (said.quiet or said.verbose or said.printshellcmds)
        ):
            console.quieten()
        if executing and all(path.exists() and not outdated(path) for path in targets):
            # With nothing to do, Snakemake won't call `start`. `status` must still see this study.
            with suppress(UserError, OSError), lock_directory():
                save_study(self.plan.study)
                forget_failures()

    @property
    def _runs_here(self) -> bool:
        """Whether this process runs the whole study on its own machine."""
        return bool(self.workflow.is_main_process and self.workflow.local_exec)

    def settings(self, kind: Kind) -> Callable[..., str]:
        # A function, since Snakemake would read the braces of a string as wildcards.
        return lambda wildcards: self._stacks.settings(self.plan.job(kind, wildcards))

    def environment(self, kind: Kind) -> Callable[..., str]:
        def file(wildcards: Any) -> str:
            setup = self.plan.job(kind, wildcards).runs_on
            name = setup.backend if setup else wildcards.get("backend", "report")
            return conda.environment(name, setup.device if setup else "cpu", self.folder)

        return file

    def group(self, kind: Kind) -> Callable[..., str | None]:
        def name(wildcards: Any) -> str | None:
            bundle = self.requests.bundles.get(self.plan.job(kind, wildcards).output)
            return bundle.name if bundle else None

        return name

    def threads(self, kind: Kind) -> Callable[..., Any]:
        return self._field(kind, "threads")

    def resources(self, kind: Kind) -> dict[str, Any]:
        # Each function slows a dry run, so a value that all jobs share is given as a constant.
        asked: dict[str, Any] = {name: self._field(kind, name) for name in ("mem_mb", "runtime")}
        asked["gpu"] = self._field(kind, "gpu") if self.config.gpu else 0
        if self.config.cluster.gpu_type:
            asked["gpu_model"] = self._field(kind, "gpu_model")
        if issubclass(kind, TrainJob):
            asked["runtime"] = self._going_on(kind, asked["runtime"])
        if self.config.cluster.gpu_partition:
            asked["slurm_partition"] = self._partition(kind)
        # A cluster's profile allows one turn in a submission, so a bundle's jobs run in turn.
        return asked | {"turn": 1}

    def _field(self, kind: Kind, name: str) -> Callable[..., Any]:
        def field(wildcards: Any, attempt: int) -> Any:
            return getattr(self._request(self.plan.job(kind, wildcards).output, attempt), name)

        return field

    def _partition(self, kind: Kind) -> Callable[..., Any]:
        def partition(wildcards: Any, input: Any, attempt: int, threads: int, rulename: str) -> Any:
            if self.requests.gpu(self.plan.job(kind, wildcards)):
                return self.config.cluster.gpu_partition
            known = {"input": input, "attempt": attempt, "threads": threads, "rulename": rulename}
            return jobs.default_resource(self.workflow, "slurm_partition", wildcards, **known)

        return partition

    def _going_on(self, kind: Kind, runtime: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap `runtime` to grant one more retry whenever an attempt has saved further steps.

        A run then outlasts any time limit. Snakemake has no hook for a retry, but it does
        evaluate the job's resources again.
        """

        def counting(wildcards: Any, attempt: int) -> Any:
            job = self.plan.job(kind, wildcards)
            sizes, retries = self.plan.sizes(job), self.workflow.execution_settings.retries
            if retries and isinstance(job, TrainJob) and sizes:
                step = job.saved_steps(sizes)
                if step > self._reached.setdefault(job.output, step):
                    self._reached[job.output] = step
                    jobs.allow_retries(self.workflow, kind.rule, attempt - 1 + retries)
            # The first job of a stack takes at most as long as all of its runs would.
            runs = 1 if self._stacks.first(job) else len(self._stacks.of(job)) or 1
            return min(runs * runtime(wildcards, attempt), self.config.cluster.max_minutes)

        return counting

    def start(self) -> None:
        try:
            self._held.enter_context(lock_directory())
            if not self._conda:
                for grid in self.plan.grids.values():
                    for backend in grid.config.backends:
                        require_backend(backend)
            self._share_gpus()
            save_study(self.plan.study)
            for name in self.plan.grids:
                keep_stale(name)
        except (UserError, OSError) as error:
            print(f"Error: {error}", file=sys.stderr, flush=True)
            os._exit(1)  # on an exception, Snakemake would delete the running study's files
        forget_failures()
        forget_deleted()
        asked = self.workflow.dag_settings
        if asked.forceall or asked.forcerun or asked.forcetargets:
            forget_spares()
        if self._conda:
            conda.lend_package()
        jobs.keep_one_timer(self.workflow.scheduler)
        self._servers = forks.allow_servers(self._runs_here)

    def succeed(self) -> None:
        forget_spares()
        pages = [Path(one) for one in self.plan.targets if one.endswith(_FIRST_PAGES)]
        for page in pages if not self.workflow.output_settings.quiet else ():
            if page.exists() and is_current(self.plan.jobs[page]):
                print(f"\n{findings_of(page)}\n\nOpen {page.absolute()}", file=sys.stderr)

    def fail(self) -> None:
        if limit := named_limit():
            print(f"A job that aborted may need more memory than {limit}.", file=sys.stderr)
        print(
            "`snrbench status` lists the jobs that failed, with their logs. "
            "`snrbench report` shows what has finished.",
            file=sys.stderr,
        )

    def _share_gpus(self) -> None:
        if not self.workflow.local_exec:
            os.environ.pop(SHARED_GPUS, None)
        elif self.config.gpu:
            found = visible_gpus()
            if not found and self.config.device != "cpu":
                raise UserError(
                    "gpu is true, but this machine has no GPU. Use a cluster's profile, or add "
                    "--config gpu=false"
                )
            os.environ[SHARED_GPUS] = " ".join(found)
        elif "gpu" in self.workflow.global_resources:
            raise UserError("the profile shares out GPUs, but gpu is false. Add --config gpu=true")
