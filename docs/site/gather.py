"""Gather the manual's pages in build/, for Zensical to make a site of them: `make docs`.

The pages keep their places in the repository, so the same links work in both. The README's table of
pages gives the navigation, and the code gives the reference.
"""

import re
import shutil
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import typer

import widemargin
from widemargin.cli import app

ROOT = Path(__file__).parents[2]
PAGES = ROOT / "build/pages"
MODULES = [
    "",
    ".tuning",
    ".tables",
    ".plots",
    ".fewshot",
    ".bias",
    ".plots.bias",
    ".plots.bias_models",
]
LINK = r"\[[^]]+\]\(([^)]+)\)"


def copy_pages() -> None:
    shutil.rmtree(PAGES, ignore_errors=True)
    shutil.copytree(ROOT / "docs", PAGES / "docs", ignore=shutil.ignore_patterns("site", "*.py*"))
    for name in ("README.md", "CHANGELOG.md", "LICENSE"):
        shutil.copy(ROOT / name, PAGES)
    shutil.copy(Path(__file__).with_name("zensical.toml"), PAGES.parent)


def write_page(name: str, title: str, parts: list[str]) -> str:
    """Write a page of the reference, and return a link to it."""
    (PAGES / "reference").mkdir(exist_ok=True)
    (PAGES / f"reference/{name}.md").write_text("\n\n".join([f"# {title}", *parts]), "utf-8")
    return f"[{title}](reference/{name}.md)"


def command_help(context: typer.Context) -> Iterator[str]:
    """The `--help` of a command, and of each one under it."""
    yield f"## {context.command_path}\n\n```text\n{context.get_help()}\n```"
    for name, command in getattr(context.command, "commands", {}).items():
        yield from command_help(typer.Context(command, context, name))


def module_page(module: str) -> str:
    """Its public names, with the commonest first and the errors last."""
    names = set(import_module(module).__all__) - {"svm"}
    if module == "widemargin.tuning":  # its searches are at the top too
        names -= set(widemargin.__all__)
    ordered = sorted(names, key=lambda name: (name.endswith("Error"), name[:2] != "SV", name))
    return write_page(module, module, [f"::: {module}\n    options: {{members: {ordered}}}"])


def write_reference() -> list[str]:
    top = typer.Context(typer.main.get_command(app), info_name="widemargin", terminal_width=88)
    commands = write_page("commands", "Every command's options", list(command_help(top)))
    return [commands, *(module_page(f"widemargin{name}") for name in MODULES)]


def manual_sections() -> dict[str, list[str]]:
    """The links in each row of the README's table of pages, and any page that the table lacks."""
    table = (ROOT / "README.md").read_text("utf-8").partition("## Manual")[2]
    rows = re.findall(r"^\| (.+?) \| (\[.+) \|$", table, re.MULTILINE)
    sections = {title: [link[0] for link in re.finditer(LINK, links)] for title, links in rows}
    pages = {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")}
    if others := sorted(pages - set(re.findall(LINK, table))):
        sections["More"] = [f"[{Path(page).stem}]({page})" for page in others]
    return sections


def write_navigation(sections: dict[str, list[str]]) -> None:
    lines = ["---", "search: {exclude: true}", "---", "- [Home](README.md)"]
    for title, links in sections.items():
        lines += [f"- {title}", *(f"    - {link.replace('`', '')}" for link in links)]
    (PAGES / "SUMMARY.md").write_text("\n".join(lines), "utf-8")


if __name__ == "__main__":
    copy_pages()
    write_navigation(manual_sections() | {"Reference": write_reference()})
