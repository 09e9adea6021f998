"""`seatrial probe KIND`. A file here, named for its kind, gives a `command`."""

import importlib
import pkgutil

import typer

app = typer.Typer(no_args_is_help=True, help="Take one baseline measurement.")
for found in pkgutil.iter_modules(__path__):
    app.command(found.name)(importlib.import_module(f"{__name__}.{found.name}").command)
