"""A command's flags, made from its class of options."""

import inspect
from collections.abc import Sequence
from dataclasses import MISSING, Field, fields
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from vlmprep.core.errors import UsageError
from vlmprep.options.commands import Judging
from vlmprep.options.declaring import Command, Options, flag
from vlmprep.options.groups import Limits, TargetOptions

# Typer's own are Python types, which make a switch look as if it took a value.
_METAVARS = {bool: " ", int: "N", float: "X", str: "TEXT"}
_LIMITS = {each.name for each in fields(Limits)}


def parameters_of(command: type[Command]) -> list[inspect.Parameter]:
    """For Typer. A flag that is not given is None or False, and is not passed on."""
    own = sorted(
        fields(command),
        key=lambda each: (bool(each.kw_only), each.kw_only and _declaring(command, each.name) is not command),
    )
    return [
        _parameter(command, each, group)
        for each in own
        if {each.name, group := _declaring(command, each.name)}.isdisjoint(command.without_flags)
    ]


def _declaring(command: type[Command], name: str) -> type[Options]:
    return next(group for group in command.__mro__ if name in inspect.get_annotations(group))


def _parameter(command: type[Command], each: Field[Any], group: type[Options]) -> inspect.Parameter:
    about, repeats = each.metadata, get_origin(each.type) is Sequence
    kinds = [kind for kind in get_args(each.type) or [each.type] if kind is not type(None)]
    single: Any = kinds[0] if len(kinds) == 1 and kinds[0] in _METAVARS and group is not Limits else str
    kind = list[single] if repeats else single
    words = get_args(each.type if get_origin(each.type) is Literal else kinds[0])
    metavar = about["metavar"] or (
        "N|none" if group is Limits else "|".join(w for w in words if isinstance(w, str))
    )
    if "flags" in about:
        make = typer.Option if about["flags"] else typer.Argument
        info = make(*about["flags"], help=about["help"], metavar=metavar, show_default=False)
        default = inspect.Parameter.empty if each.default is MISSING else None
        return inspect.Parameter(
            each.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, info]
        )
    shown = about["shown"] or ("" if each.default in (None, ()) or single is bool else str(each.default))
    if issubclass(command, Judging) and group in (Limits, TargetOptions):
        shown = "the dataset's own" + (f", else {shown}" if shown else "")
    info = typer.Option(
        flag(each.name),
        help=about["help"],
        metavar=metavar or _METAVARS[single],
        show_default=shown or False,
        rich_help_panel=Options.panel if each.name in command.common else vars(group).get("panel"),
    )
    return inspect.Parameter(
        each.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if single is bool else None,
        annotation=Annotated[kind if single is bool else kind | None, info],
    )


def keywords_of(flags: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in flags.items() if value is not False and value not in (None, [])}
    return {name: _limit(name, value) if name in _LIMITS else value for name, value in given.items()}


def _limit(name: str, text: str) -> int | None:
    try:
        return None if text.lower() == "none" else int(text)
    except ValueError:
        raise UsageError(f"{flag(name)} is '{text}'. Give a whole number, or 'none'.") from None
