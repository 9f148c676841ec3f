"""Groups of options that are declared once and that a command receives as one value."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import NamedTuple


class OptionGroup(NamedTuple):
    """Marks a parameter of a command, as in `Annotated[Value, OptionGroup(build)]`.

    The parameters of `build` become options of the command, which receives the result of `build`.
    """

    build: Callable[..., object]


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Return a function for Typer that has each group's options in place of the group."""
    builders, parameters = {}, list[Parameter]()
    for name, parameter in signature(command).parameters.items():
        [marker] = parameter.annotation.__metadata__
        if isinstance(marker, OptionGroup):
            builders[name] = marker.build
            parameters += signature(marker.build).parameters.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def call_command(**arguments: object) -> None:
        for name, build in builders.items():
            group_arguments = {key: arguments.pop(key) for key in signature(build).parameters}
            arguments[name] = build(**group_arguments)
        command(**arguments)

    # Unlike positional parameters, keyword-only ones may have defaults in any order.
    keyword_parameters = [
        parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in parameters
    ]
    call_command.__signature__ = Signature(keyword_parameters)  # type: ignore[attr-defined]
    call_command.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters
    }
    return call_command
