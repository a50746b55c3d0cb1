"""The `snrbench` command. Each subcommand imports what it needs, so `--help` is quick."""

import gc
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from snrbench.core.errors import UserError
from snrbench.core.memory import within_the_limit

app = typer.Typer(
    help="Measure the signal-to-noise ratio of variational gradient estimators.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def snr(
    params: Annotated[
        Path, Option(help="A JSON file with x, mu, A and b, or a training run's epoch-N.nc.")
    ],
    out: Annotated[Path, Option(help="The netCDF file to write.")],
    model: Annotated[
        str, Option(help="gaussian, or the name of a checkpoint's model.")
    ] = "gaussian",
    backend: Annotated[str, Option(help="torch or tfp.")] = "torch",
    estimator: Annotated[
        list[str] | None,
        Option(help="As in a config. The default is iwae. Repeat for more."),
    ] = None,
    M: Annotated[str, Option("-M", metavar="N", help="Groups, averaged outside the log.")] = "1",
    K: Annotated[str, Option("-K", metavar="N", help="Importance samples in a group.")] = "1",
    replicates: Annotated[str, Option(metavar="N", help="Gradients to draw, or auto.")] = "1000",
    precision: Annotated[
        float | None, Option(help="With auto: the relative error to stop at. Default: 0.05.")
    ] = None,
    max_replicates: Annotated[
        str | None, Option(metavar="N", help="With auto: the most to draw. Default: 100000.")
    ] = None,
    reference_K: Annotated[
        str | None,
        Option(
            "--reference-K", metavar="N", help="Without an exact log p(x): estimate it at this K."
        ),
    ] = None,
    batch_size: Annotated[
        str | None,
        Option(metavar="N", help="Points in the batch. Default: all, or as in training."),
    ] = None,
    seed: int = 0,
    device: Annotated[str, Option(help="auto, cpu or cuda.")] = "auto",
    dtype: Annotated[str, Option(help="The model's: float32 or float64.")] = "float32",
) -> None:
    """Measure the gradient's mean, spread and SNR at one M and K."""
    from snrbench.cli.one_cell import measure_one

    options = {"model": model, "backend": backend, "device": device, "dtype": dtype, "seed": seed}
    cell = {"M": M, "K": K, "replicates": replicates, "batch_size": batch_size}
    cell |= {"max_replicates": max_replicates, "reference_K": reference_K}
    measure_one(
        params, out, options, cell | {"estimators": estimator or ["iwae"], "precision": precision}
    )


Guide = Annotated[str | None, Option(help="For a Pyro model: its guide, as in my_model.py:guide.")]
DataOption = Annotated[
    str | None, Option(help="A data set, a file, or a config's data section. Default: digits.")
]


@app.command()
def check(
    target: Annotated[str, Argument(help="A config, or a name such as my_model.py:MyModel.")],
    data: DataOption = None,
    guide: Guide = None,
) -> None:
    """Look for the usual mistakes in your own models and estimators."""
    from snrbench.cli.check_code import check_target

    check_target(target, data, guide)


@app.command()
def advise(
    model: Annotated[str, Argument(help="A built-in model, or yours as in my_model.py:MyModel.")],
    data: DataOption = None,
    guide: Guide = None,
    samples: Annotated[
        str | None, Option(metavar="N", help="The budget: M·K for each point.")
    ] = None,
    seconds: Annotated[
        str | None, Option(metavar="S", help="Or a budget for one training step.")
    ] = None,
    epochs: Annotated[
        str | None, Option(metavar="N", help="How long to train. Default: 40.")
    ] = None,
    batch_size: Annotated[
        str | None, Option(metavar="N", help="Points in a step. Default: 20.")
    ] = None,
    learning_rate: Annotated[
        list[str] | None, Option(metavar="R", help="A rate to try. Give it once for each.")
    ] = None,
    schedule: Annotated[str | None, Option(help="constant, cosine or burda.")] = None,
    weight_decay: Annotated[str | None, Option(metavar="D", help="AdamW's decay.")] = None,
    clip_norm: Annotated[str | None, Option(metavar="C", help="Of the mean gradient.")] = None,
    directory: Annotated[Path, Option(file_okay=False, help="The folder for the study.")] = Path(
        "advice-study"
    ),
    cores: Annotated[
        int | None, Option(min=1, help="Jobs at a time. Default: this machine's cores.")
    ] = None,
) -> None:
    """Find which estimator, M, K and learning rate train a model best, by trying them."""
    from snrbench.cli.advising import run_trial

    trial: dict[str, object] = {"epochs": epochs, "batch_size": batch_size, "schedule": schedule}
    trial |= {"learning_rate": learning_rate, "weight_decay": weight_decay, "clip_norm": clip_norm}
    advice = {"samples": samples, "seconds": seconds, "trial": trial}
    typer.echo(run_trial({"name": model, "guide": guide}, data, advice, directory, cores))


@app.command()
def audit(
    model: Annotated[str, Argument(help="Your model, as in my_model.py:MyModel.")],
    loss: Annotated[str, Argument(help="Your loss(model, x), as in train.py:my_loss.")],
    K: Annotated[int | None, Option("-K", "--K", help="Of L_K. The default is its own.")] = None,
    kl_weight: Annotated[float, Option(help="The weight that the KL should have.")] = 1,
    data: DataOption = None,
    guide: Guide = None,
    weights: Annotated[str | None, Option(help="A .pt or .safetensors file to load.")] = None,
    batch_size: Annotated[int, Option(min=1, help="Points in the batch.")] = 20,
    replicates: Annotated[int, Option(help="The most gradients to draw.")] = 10_000,
    tolerance: Annotated[float, Option(help="The bias to rule out, as a share.")] = 0.1,
    seed: int = 0,
    out: Annotated[Path | None, Option(help="A netCDF file to write the findings to.")] = None,
) -> None:
    """Find what your loss trains. Exits with 0 if unbiased, 1 if biased, 3 if unresolved."""
    from snrbench.cli.auditing import audit_named

    section = {"name": model, "guide": guide, "weights": weights}
    settings = {"M": None, "K": K, "replicates": replicates, "tolerance": tolerance, "seed": seed}
    text, code = audit_named(section, loss, data, batch_size, out, kl_weight=kl_weight, **settings)
    typer.echo(text)
    raise typer.Exit(code)


@app.command()
def evaluate(
    model: Annotated[str, Argument(help="Your model, as in my_model.py:MyModel.")],
    weights: Annotated[str | None, Option(help="A .pt or .safetensors file to load.")] = None,
    data: DataOption = None,
    guide: Guide = None,
    K: Annotated[int | None, Option("-K", "--K", help="Give the plain L_K at this K.")] = None,
    tolerance: Annotated[float, Option(help="In nats a point.")] = 0.1,
    effort: Annotated[float, Option(help="Multiplies the limit on the work.")] = 1,
    seed: int = 0,
    device: Annotated[str, Option(help="auto, cpu or cuda.")] = "auto",
    out: Annotated[Path | None, Option(help="A netCDF file to write the findings to.")] = None,
) -> None:
    """Find a trained model's log p(x) on the test points, or on all of a file that has none."""
    from snrbench.cli.evaluating import evaluate_named

    section = {"name": model, "guide": guide, "weights": weights}
    typer.echo(evaluate_named(section, data, device, out, K, tolerance, effort, seed))


@app.command()
def export(
    path: Annotated[Path, Argument(help="A study's folder, for its best run, or a checkpoint.")],
    file: Annotated[Path | None, Argument(metavar="[OUT]", help="As --out.")] = None,
    out: Annotated[Path, Option(help="The file to write.")] = Path("weights.safetensors"),
    experiment: Annotated[str | None, Option(help="Needed if the study has several.")] = None,
    run: Annotated[
        str | None, Option(help="As in training.nc. Default: the best by validation.")
    ] = None,
    seed: Annotated[int | None, Option(help="Default: the best by validation.")] = None,
) -> None:
    """Write a trained run's weights as safetensors, under your model's own names."""
    from snrbench.cli.exporting import export_run

    typer.echo(export_run(path, file or out, experiment, run, seed))


@app.command()
def estimators() -> None:
    """List the built-in estimators, as a Markdown table."""
    from snrbench.report.estimator_table import estimator_table

    typer.echo(estimator_table())


@app.command()
def init(
    directory: Annotated[
        Path | None, Argument(metavar="DIR", help="With --suite, the default is suite-study.")
    ] = None,
    suite: Annotated[
        bool,
        Option("--suite", help="Compare your estimator with the built-in ones, on fixed tasks."),
    ] = False,
    envs: Annotated[
        bool, Option("--envs", help="Only copy the conda environments into DIR, to edit them.")
    ] = False,
) -> None:
    """Write a study's Snakefile, configs and profiles into DIR, or upgrade the study there."""
    from snrbench.pipeline.commands.scaffold import write_environments, write_workflow

    if directory is None and not suite:
        raise typer.BadParameter("name the folder to write", param_hint="DIR")
    directory = directory or Path("suite-study")
    typer.echo(write_environments(directory) if envs else write_workflow(directory, suite))


Folder = Annotated[
    Path, Argument(metavar="[DIR]", exists=True, file_okay=False, help="The study's folder.")
]
ConfigFiles = Annotated[
    list[Path] | None, Option(exists=True, dir_okay=False, help="As for snakemake.")
]
Overrides = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="As for snakemake. Repeat for more.")
]


@app.command()
def plan(
    configfile: ConfigFiles = None,
    config: Overrides = None,
    directory: Annotated[
        Path, Option(exists=True, file_okay=False, help="As for snakemake.")
    ] = Path(),
    cores: Annotated[
        int | None, Option(min=1, help="Jobs at a time. Default: this machine's cores.")
    ] = None,
    probe: Annotated[bool, Option(help="Time a little of the work, to give the hours.")] = True,
) -> None:
    """Show a study's jobs, their memory, the disk that it needs and the time that it takes."""
    from snrbench.pipeline.commands import estimate

    planned = estimate.plan_study(configfile or [], config or [], directory)
    speeds = estimate.time_study(planned) if probe else None
    typer.echo(estimate.estimate_text(planned, speeds, cores or os.cpu_count() or 1))


@app.command()
def doctor(
    profile: Annotated[str, Option(help="As for snakemake.")],
    configfile: ConfigFiles = None,
    config: Overrides = None,
    directory: Annotated[
        Path | None, Option(exists=True, file_okay=False, help="As for snakemake.")
    ] = None,
    minutes: Annotated[float, Option(help="How long to wait for the jobs.")] = 15,
) -> None:
    """Submit one tiny job of each kind that a study needs, and say what works."""
    from snrbench.pipeline.commands.doctor.run import doctor

    text, works = doctor(profile, configfile or [], config or [], directory, minutes)
    typer.echo(text)
    raise typer.Exit(0 if works else 1)


@app.command()
def status(directory: Folder = Path()) -> None:
    """Show what is done, running, failed and waiting, and how far each training is."""
    from snrbench.pipeline.commands.status import status_text
    from snrbench.pipeline.plan import Plan, saved_study

    os.chdir(directory)
    typer.echo(status_text(Plan(saved_study())))


@app.command()
def report(directory: Folder = Path()) -> None:
    """Write a report of what has finished so far, into partial-report/."""
    from snrbench.pipeline.commands.partial import write_report
    from snrbench.pipeline.plan import Plan, saved_study

    os.chdir(directory)
    index, missing = write_report(Plan(saved_study()))
    typer.echo(f"Wrote {directory / index}. Jobs still to finish: {missing:,}")


@app.command(hidden=True)
def job(rule: str, settings: str, log: str = "", gpus: int = 0) -> None:
    """Run one job of the workflow. Only the rules call this."""
    from snrbench.pipeline.running.forks import run_forked

    # A job must choose its GPU before it imports a framework.
    if not gpus and (status := run_forked(settings, [rule, settings, log, gpus])) is not None:
        raise typer.Exit(status)
    from snrbench.pipeline.running.run import run_job

    run_job(rule, settings, log, gpus > 0)


@app.command(hidden=True)
def serve(backend: str, descriptor: int) -> None:
    """Fork jobs that have their imports done. Only a job calls this."""
    from snrbench.pipeline.running import forks

    job(*forks.serve(backend, descriptor))


def main() -> None:
    # Importing a framework makes millions of objects that are never garbage. Scanning them again
    # and again, and once more at exit, takes seconds in every job.
    gc.set_threshold(200_000)
    # HDF5's locks fail on some shared file systems, and atomic writes need none.
    os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")
    try:
        with within_the_limit():
            app()
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    finally:
        gc.freeze()
