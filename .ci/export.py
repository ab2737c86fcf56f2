"""Clean the notebooks of the current folder and export them afresh, or say which cell is in the way."""

import ast
import json
import re
import sys
from pathlib import Path

from nbdev.clean import nbdev_clean
from nbdev.config import add_init, get_config
from nbdev.doclinks import _build_modidx
from nbdev.export import nb_export

PACKAGE = Path("fairtab")


def module_of(notebook: Path) -> str | None:
    """The module that a notebook exports. A syntax error stops everything before any file is touched."""
    module = None
    for number, cell in enumerate(json.loads(notebook.read_bytes())["cells"], 1):
        source = "".join(cell["source"]) if cell["cell_type"] == "code" else ""
        if found := re.search(r"^#\| *default_exp +(\S+)", source, re.MULTILINE):
            module = found[1]
        if re.search(r"^#\| *exporti?\s*$", source, re.MULTILINE):
            try:
                ast.parse(source)
            except SyntaxError as error:
                said = f"{error.msg}\n{error.text or ''}".rstrip()
                sys.exit(f"Nothing was exported.\n{notebook}, cell {number}, line {error.lineno}: {said}")
    return module


def originals() -> list[Path]:
    """One notebook for each module: the one that it came from, or else the one with the shortest name."""
    claims: dict[str, list[Path]] = {}
    for notebook in sorted(Path("nbs").rglob("*.ipynb"), key=lambda path: (len(path.name), path)):
        if not notebook.parent.name.startswith(".") and (module := module_of(notebook)):
            claims.setdefault(module, []).append(notebook)
    for module, notebooks in claims.items():
        file = PACKAGE.joinpath(*module.split(".")).with_suffix(".py")
        exported = file.read_text(encoding="utf-8") if file.exists() else ""
        notebooks.sort(key=lambda notebook: notebook.as_posix() not in exported)
        for copy in notebooks[1:]:
            print(
                f"{copy} is a copy of {notebooks[0]}, and was not exported. It runs as it is. To make it a "
                "method of its own, change its `default_exp` and its METHOD's `name` to one new name."
            )
    return [notebooks[0] for notebooks in claims.values()]


if __name__ == "__main__":
    kept = originals()
    nbdev_clean.__wrapped__()
    for stale in PACKAGE.rglob("*.py"):
        stale.unlink()
    for notebook in kept:
        nb_export(str(notebook.resolve()))
    add_init(get_config().lib_path)
    _build_modidx()
