"""Build the site in _docs, from the notebooks' committed outputs and the pages in docs/."""

import re
import shutil
import subprocess
from pathlib import Path

from nbdev.serve import proc_nbs

STAGE, SITE = Path("_proc"), Path("_docs")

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
        notebook.write_text(text, encoding="utf-8")
    subprocess.run(["quarto", "render", "--no-execute"], cwd=STAGE, check=True)
    shutil.move(STAGE / SITE, SITE)
