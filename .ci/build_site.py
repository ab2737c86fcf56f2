"""Build the site in _docs, from the notebooks' committed outputs and the pages in docs/."""

import ast
import re
import shutil
import subprocess
from pathlib import Path

import nbformat
from nbdev.serve import proc_nbs

STAGE, SITE = Path("_proc"), Path("_docs")


def only_imports(source: str) -> bool:
    lines = ast.parse(source).body
    return bool(lines) and all(isinstance(line, ast.Import | ast.ImportFrom) for line in lines)


if __name__ == "__main__":
    for folder in (STAGE, SITE):
        shutil.rmtree(folder, ignore_errors=True)
    proc_nbs()
    (STAGE / "docs").mkdir()
    # In the repository docs/ lies beside nbs/. On the site it lies among the notebooks.
    for page in [*Path("docs").glob("*.md"), Path("CHANGELOG.md")]:
        text = re.sub(r"\A# (.*)", r'---\ntitle: "\1"\n---', page.read_text(encoding="utf-8"))
        text = text.replace("](../nbs/", "](../").replace("](../CHANGELOG", "](CHANGELOG")
        (STAGE / "docs" / page.name).write_text(text, encoding="utf-8")
    for notebook in STAGE.rglob("*.ipynb"):
        text = notebook.read_text(encoding="utf-8").replace("../docs/", "docs/")
        staged = nbformat.reads(text, as_version=4)
        for cell in staged.cells:
            if cell.cell_type == "code" and only_imports(cell.source):
                cell.metadata |= {"code-fold": True, "code-summary": "Imports"}
        nbformat.write(staged, notebook)
    subprocess.run(["quarto", "render", "--no-execute"], cwd=STAGE, check=True)
    shutil.move(STAGE / SITE, SITE)
