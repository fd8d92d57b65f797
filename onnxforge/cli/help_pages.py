"""Help pages that group commands and flags by job."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from typer.core import TyperCommand, TyperGroup

COMMAND_GROUPS = {
    "Make models": ("build", "list", "break"),
    "Test a runtime": ("test", "fuzz", "reduce"),
    "Check and inspect a model": ("validate", "fix", "explain", "show", "diff", "extract"),
    "Weights and tensors": ("strip-weights", "restore-weights", "sparsify", "pack", "unpack"),
}

# The flags that several commands share. A command's own flags come first, under "Options".
_FLAG_GROUPS = {
    "Selection": ("--case", "--op", "--include", "--exclude", "--exclude-list"),
    "Runtime": (
        *("--runtime", "--exec", "--option", "--inputs"),
        *("--time-limit", "--memory-limit", "--rtol", "--atol"),
    ),
    "Limits": ("--max-size", "--max-layers"),
    "External data": (
        "--external-data-dir",
        "--save-external-data",
        "--external-data-size-threshold",
    ),
    "Reporting": ("--format", "--json", "--verbose", "--quiet", "--help"),
}
_GROUP_OF_FLAG = {flag: title for title, flags in _FLAG_GROUPS.items() for flag in flags}

_HelpRow = tuple[str, str]


# Typer has its own copy of click from some release on, so the context and formatter have no type.
class GroupedCommands(TyperGroup):
    """The main help page."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections = {
            title: [
                (name, self.commands[name].short_help or "")
                for name in names
                if name in self.commands
            ]
            for title, names in COMMAND_GROUPS.items()
        }
        _write_sections(formatter, sections)


class GroupedFlags(TyperCommand):
    """The help page of one command."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[_HelpRow]] = {
            title: [] for title in ("Arguments", "Options", *_FLAG_GROUPS)
        }
        for parameter in self.get_params(ctx):
            if (row := parameter.get_help_record(ctx)) is None:
                continue
            if parameter.param_type_name == "argument":
                sections["Arguments"].append((parameter.metavar or row[0], row[1]))
            else:
                sections[_group_of(parameter.opts)].append(row)
        _write_sections(formatter, sections)


def _group_of(spellings: Iterable[str]) -> str:
    return next((_GROUP_OF_FLAG[flag] for flag in spellings if flag in _GROUP_OF_FLAG), "Options")


def _write_sections(formatter: Any, sections: Mapping[str, Sequence[_HelpRow]]) -> None:
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows)
