"""Plain `--help`, with long lists under headings. Typer itself has headings only in boxes."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup

_Row = tuple[str, str]  # a name, and what is said of it


def _write_sections(formatter: Any, rows: Iterable[tuple[str, _Row]]) -> None:
    sections = defaultdict(list)
    for heading, row in rows:
        sections[heading].append(row)
    for heading, section in sections.items():
        with formatter.section(heading):
            formatter.write_dl(section, col_max=24)


def _heading(item: Any, default: str) -> str:
    heading = getattr(item, "rich_help_panel", None)
    return heading if isinstance(heading, str) else default


class Command(TyperCommand):
    """Lists each option under its `rich_help_panel`."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        rows = (
            (_heading(parameter, f"{parameter.param_type_name.title()}s"), row)
            for parameter in self.get_params(ctx)
            if (row := parameter.get_help_record(ctx))
        )
        _write_sections(formatter, rows)


class Group(TyperGroup):
    """Lists each command under its `rich_help_panel`, with its whole first paragraph."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        rows = (
            (_heading(command, "Commands"), (name, (command.help or "").split("\n\n")[0]))
            for name, command in self.commands.items()
        )
        _write_sections(formatter, rows)
