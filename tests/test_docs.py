"""The docs' code runs as it is written, on made-up files and with a scripted model."""

import re
import shlex

import pytest
from support import ROOT, people

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN = ("fairtab predict", "fairtab apply", "fairtab audit")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs(page, command, tmp_path):
    """Sweeps are only planned, and SLURM is not run. `test_editing.py` runs `extending.md`'s notebook."""
    table = people(200).rename(columns={"sex": "gender"})
    loans = table.assign(applicant_id=range(200), approved=table["repaid"][::-1].array)
    loans.drop(columns="approved").to_excel("past.xlsx", index=False)
    loans.drop(columns=["approved", "repaid"]).to_excel("new.xlsx", index=False)
    loans.to_csv("loans.csv", index=False)
    loans.drop(columns="approved").to_csv("past.csv", index=False)
    (tmp_path / "nbs").symlink_to(ROOT / "nbs")
    (tmp_path / "figures").symlink_to(ROOT / "figures")
    X = table.drop(columns="repaid")
    names = {"X": X, "y": table["repaid"] == "yes", "new": X[:5]}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python" and page.name != "extending.md" and "SLURM" not in block:
            exec(block, names)
        for line in block.replace("\\\n", " ").splitlines() if language == "sh" else []:
            line = line.removeprefix(".venv/bin/")
            if line.startswith((*RUN, "fairtab reproduce")):
                status, said = command(
                    *shlex.split(line, comments=True)[1:],
                    *([] if line.startswith(RUN) or "--dry-run" in line else ["--dry-run"]),
                )
                assert status == 0, said


def test_the_example_audit_is_what_the_command_prints(command):
    page = (ROOT / "docs/your-table.md").read_text()
    flags = shlex.split(re.search(r"hiring.csv (--sensitive.*)", page)[1])
    said = command("audit", ROOT / "nbs/data/files/hiring.csv", *flags)[1]
    assert " ".join(re.search(r"```text\n(.*?)```", page, re.DOTALL)[1].split()) in " ".join(said.split())


def test_every_link_to_a_file_leads_to_one():
    broken = []
    for page in [*PAGES, ROOT / "figures/README.md", *(ROOT / "nbs").rglob("*.ipynb")]:
        for target in re.findall(r"\]\(([\w./-]+\.[a-z]+)[#)]", page.read_text()):
            if not (page.parent / target).exists() and ".ipynb_checkpoints" not in page.parts:
                broken.append((page.name, target))
    assert broken == []
