"""The `snrbench` command. Each subcommand imports what it needs, so `--help` is quick."""

import gc
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from snrbench.errors import UserError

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
    from snrbench.jobs.single import measure_one

    options = {"model": model, "backend": backend, "device": device, "dtype": dtype, "seed": seed}
    cell = {"M": M, "K": K, "replicates": replicates, "batch_size": batch_size}
    cell |= {"max_replicates": max_replicates, "reference_K": reference_K}
    measure_one(
        params, out, options, cell | {"estimators": estimator or ["iwae"], "precision": precision}
    )


@app.command()
def check(
    target: Annotated[str, Argument(help="A config, or a name such as my_model.py:MyModel.")],
    data: Annotated[
        str | None, Option(help="For a model's name: a data set or a file. Default: digits.")
    ] = None,
) -> None:
    """Look for the usual mistakes in your own models and estimators."""
    from snrbench.jobs.check import check

    check(target, data)


@app.command()
def estimators() -> None:
    """List the built-in estimators, as a Markdown table."""
    from snrbench.report.registry import estimator_table

    typer.echo(estimator_table())


@app.command()
def init(directory: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Write a runnable workflow into DIR."""
    from snrbench.scaffold import write_workflow

    write_workflow(directory)
    typer.echo(f"Wrote {directory}. Edit its config/config.yaml, then run: snakemake --cores all")


@app.command(hidden=True)
def job(rule: str, settings: str) -> None:
    """Run one job of the workflow. Only the rules call this."""
    from snrbench.jobs.run import run_job

    run_job(rule, settings)


def main() -> None:
    # Importing a framework makes millions of objects that are never garbage. Scanning them again
    # and again, and once more at exit, takes seconds in every job.
    gc.set_threshold(200_000)
    try:
        app()
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    finally:
        gc.freeze()
