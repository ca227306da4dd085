"""MkDocs hooks that generate the references from the code, and bring in the files that lie outside docs/."""

import argparse
import html
import inspect
from pathlib import Path

from mkdocs.structure.files import File

import neurofault as nf
from neurofault.cli.parser import build

ROOT = Path(__file__).parents[1]
SHARED_GROUPS = ("the model", "a detector", "the data", "boxes and masks", "running")  # as `check` has them


def on_files(files, config):
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "CHANGELOG.md", content=changelog))
    for example in (ROOT / "examples").glob("*.*"):
        files.append(File.generated(config, f"examples/{example.name}", abs_src_path=str(example)))
    return files


def on_page_markdown(markdown, **_):
    markdown = markdown.replace("](../", "](")
    return markdown.replace("<!-- options -->", options()).replace("<!-- api -->", api())


def api():
    functions = [name for name in nf.__all__ if inspect.isfunction(getattr(nf, name))]
    classes = [name for name in nf.__all__ if name not in functions]
    parts = []
    for title, names in (("Functions", functions), ("Classes", classes)):
        parts.append(f"## {title}")
        parts += [f"::: {getattr(nf, name).__module__}.{name}" for name in sorted(names)]
    return "\n\n".join(parts)


def options():
    (subparsers,) = (action for action in build()._actions if isinstance(action, argparse._SubParsersAction))
    commands = subparsers.choices
    shared = {group.title: _table(group) for group in commands["check"]._action_groups if group.title in SHARED_GROUPS}
    parts = []
    for name, parser in commands.items():
        parts += [f"## {name}", parser.description]
        tables = {group.title: _table(group) for group in parser._action_groups}
        common = [title for title, table in tables.items() if shared.get(title) == table]
        parts += [table for title, table in tables.items() if table and title not in common]
        if common:
            links = ", ".join(f"[{title}](#options-for-{title.replace(' ', '-')})" for title in common)
            parts.append(f"It also takes the options for {links}.")
    for title, table in shared.items():
        parts += [f"## Options for {title}", table]
    return "\n\n".join(parts)


def _table(group):
    rows = []
    for action in group._group_actions:
        if action.dest != "help":
            names = ", ".join(f"`{name}`" for name in action.option_strings or [action.metavar])
            meaning = html.escape(action.help).replace("*", "\\*").replace("[", "\\[")
            rows.append(f"| {names} | {meaning} |")
    return "\n".join([f"| {group.title} | meaning |", "| --- | --- |", *rows]) if rows else ""
