"""An MkDocs hook that fills docs/commands.md with each command's `--help`, as Markdown."""

import html
import re
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from functools import partial
from typing import Any

from mkdocs.structure.pages import Page

from abstain.cli.main import COMMANDS

_MARKER = "<!-- generated: commands -->"
# An entry of the help is an indented flag or placeholder. Its meaning may follow after two spaces.
_ENTRY = re.compile(r"(?P<indent> {2,8})(?P<term>(?:-|[A-Z]{2}).*?)(?: {2,}(?P<meaning>.*))?")
_UNWRAPPED = 10_000  # a width at which argparse breaks no line


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    return filled(markdown) if page.file.src_uri == "commands.md" else markdown


def filled(markdown: str) -> str:
    return markdown.replace(_MARKER, "\n\n".join(map(command_section, COMMANDS)))


def command_section(name: str) -> str:
    parser = ArgumentParser(prog=f"abstain {name}", add_help=False)
    COMMANDS[name].describe(parser)
    parser.formatter_class = partial(RawDescriptionHelpFormatter, width=_UNWRAPPED)
    usage = parser.format_usage()
    help_text = parser.format_help().removeprefix(usage)
    synopsis = usage.removeprefix("usage: ").strip()
    return f"## {name}\n\n```{{.text .usage}}\n{synopsis}\n```\n\n{help_as_markdown(help_text)}"


def help_as_markdown(help_text: str) -> str:
    """Turn a help text's entries into list items, and its unindented text into paragraphs."""
    blocks: list[str] = []
    for line in re.sub(r"(?m)^(\S.*[^:\n])\n(?=\S)", r"\1 ", help_text).splitlines():
        entry = _ENTRY.fullmatch(line)
        if entry:
            nesting = "    " if len(entry["indent"]) > 2 else ""
            meaning = _escaped(entry["meaning"] or "")
            blocks.append(f"{nesting}- **`{entry['term']}`**<br>{meaning}")
        elif line.startswith(" "):
            blocks[-1] += f" {_escaped(line.strip())}"
        elif line:
            blocks.append(_escaped(line[0].upper() + line[1:]))
    return "\n\n".join(blocks)


def _escaped(text: str) -> str:
    """Show flags and `quoted` text as code, and keep the rest from being read as markup."""
    parts = re.split(r"(`[^`]*`|--\w(?:[\w.]*[\w*])?)", text)
    parts[1::2] = [f"`{part.strip('`')}`" for part in parts[1::2]]
    parts[::2] = [html.escape(part, quote=False).replace("*", r"\*") for part in parts[::2]]
    return "".join(parts)
