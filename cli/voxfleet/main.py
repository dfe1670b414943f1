"""The command line."""

import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from voxfleet import print_error
from voxfleet.commands import align, bench, check, pull, reload, serve, speak, status, transcribe
from voxfleet_shared.errors import VoxfleetError
from voxfleet_shared.telemetry.logs import configure_logging

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    serve.serve,
    reload.reload,
    transcribe.transcribe,
    align.align,
    speak.speak,
    status.status,
    pull.pull,
    check.doctor,
    check.check,
    bench.bench,
    serve.gateway,
    serve.worker,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"voxfleet {version('voxfleet')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A self-hosted speech server behind OpenAI's audio API."""
    configure_logging("voxfleet")


def main() -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or onnxruntime reports to its maker.
    # Or NumPy's threads spin for a tenth of a second, at its import and after each product.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    try:
        app(prog_name="voxfleet")
    except VoxfleetError as error:
        print_error(error.message)
        sys.exit(1)
    except ModuleNotFoundError as error:  # A command imports the model runtimes when it needs them.
        advice = "install voxfleet with its cpu or vllm extra"
        print_error(f"running models needs {error.name}: {advice}")
        sys.exit(1)
