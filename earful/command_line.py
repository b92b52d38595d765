"""What `earful` and `python -m pipelines.bulk` share: options, messages and exit statuses."""

import functools
import inspect
import logging
import sys
from collections.abc import Callable
from typing import Annotated, Any, get_args

import typer

from earful.errors import EarfulError, SetupError
from earful.options import Task, settings_of

INPUT_FAILED, WRONG_CALL = 1, 2


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def say(message: str) -> None:
    """Tell the user something that is not a result."""
    print(f"earful: {message}", file=sys.stderr, flush=True)


def print_in_utf8() -> None:
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Make a command of a function, with a flag for each field of its `options` parameter, if it has one.

    Where that is annotated with a task, the help leaves out the other task's flags.
    """
    parameters = dict(inspect.signature(function).parameters)
    declared = parameters.pop("options").annotation if "options" in parameters else None
    model, task = get_args(declared) or (declared, None)
    hidden = {name for other in get_args(Task) if task not in (None, other) for name in settings_of(other)}
    flags = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None if field.default == () else field.default,  # A list comes as one text.
            annotation=Annotated[
                str | None if field.default == () else field.annotation,
                typer.Option(help=field.description, hidden=name in hidden),
            ],
        )
        for name, field in (model.model_fields if model else {}).items()
    ]

    @functools.wraps(function, assigned=("__module__", "__name__", "__doc__"))
    def run(**arguments: Any) -> None:
        log = logging.getLogger("earful")
        log.setLevel(logging.INFO)
        log.handlers, log.propagate = [_StderrHandler()], False
        try:
            if model:
                arguments["options"] = model.parse({name: arguments.pop(name) for name in model.model_fields})
            function(**arguments)
        except EarfulError as error:
            say(str(error))
            raise typer.Exit(WRONG_CALL if isinstance(error, SetupError) else INPUT_FAILED) from None

    signature = inspect.Signature([*parameters.values(), *flags])
    annotations = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    run.__signature__, run.__annotations__ = signature, annotations  # type: ignore[attr-defined]
    del run.__wrapped__
    return run


def new_app(**settings: Any) -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, **settings)
