"""An MkDocs hook that adds to the site whatever its pages link to outside docs/.

Those files go under repository/. Markdown stays a page, source code and folders each get a page,
and other files are copied. MkDocs then checks the links to them, and their own links, as usual.
"""

import os
import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

_ALWAYS_ADDED = ("README.md", "CHANGELOG.md")
_LANGUAGES = {".py": "python", ".yaml": "yaml", ".yml": "yaml", ".toml": "toml", ".txt": "", "": ""}
_CODE = r"(?P<ticks>`+)(?s:.+?)(?P=ticks)"
_RELATIVE_LINK = r"\]\((?P<path>[^\s():#/][^\s():#]*)"
_UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n"


def on_files(files: Files, config: MkDocsConfig, **_: Any) -> Files:
    site = _Site(files, config)
    for page in files.documentation_pages():
        page.content_string = site.relinked(page.content_string, site.docs / page.src_uri)
    for name in _ALWAYS_ADDED:
        site.add(site.root / name)
    return files


class _Site:
    def __init__(self, files: Files, config: MkDocsConfig) -> None:
        self.files = files
        self.config = config
        self.docs = Path(config.docs_dir).resolve()
        self.root = self.docs.parent

    def relinked(self, markdown: str, source: Path) -> str:
        """Point the links of the page for `source` at their targets' places in the site."""

        def relink(match: re.Match[str]) -> str:
            if not match["path"]:
                return match[0]
            target = (source.parent / match["path"]).resolve()
            if not (target.exists() and target.is_relative_to(self.root)):
                return match[0]  # MkDocs will report it
            self.add(target)
            link = os.path.relpath(self._uri(target), Path(self._uri(source)).parent)
            return f"]({Path(link).as_posix()}"

        return re.sub(f"{_CODE}|{_RELATIVE_LINK}", relink, markdown)

    def add(self, path: Path) -> None:
        uri = self._uri(path)
        if self.files.get_file_from_path(uri):
            return
        file = File.generated(self.config, uri, content=b"", inclusion=InclusionLevel.NOT_IN_NAV)
        self.files.append(file)  # before its links are followed, as they may lead back to it
        if file.is_documentation_page():
            file.content_string = self.relinked(self._markdown(path), path)
        else:
            file.content_bytes = path.read_bytes()

    def _uri(self, path: Path) -> str:
        if path.is_relative_to(self.docs) and path.is_file():
            return path.relative_to(self.docs).as_posix()
        uri = f"repository/{path.relative_to(self.root).as_posix()}"
        return f"{uri}.md" if path.is_dir() or path.suffix in _LANGUAGES else uri

    def _markdown(self, path: Path) -> str:
        heading = f"{_UNSEARCHED}# `{path.relative_to(self.root).as_posix()}`\n\n"
        if path.is_dir():
            names = sorted(x.name for x in path.iterdir() if not x.name.startswith((".", "__")))
            return heading + "\n".join(f"- [`{name}`]({path.name}/{name})" for name in names)
        text = path.read_text(encoding="utf-8")
        if path.suffix == ".md":
            return text
        return f"{heading}````{_LANGUAGES[path.suffix]}\n{text}\n````\n"
