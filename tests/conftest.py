"""Fixtures: an empty cache, tiny random models of the paper's families, and a made-up census."""

import csv
import gc
import io
import os
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from support import FAMILIES, likes_income, tiny_model

from fairtab.cli import main
from fairtab.models.scripted import ScriptedModel

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Tests run several processes at once. Spinning threads would make each ten times slower.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def pytest_collection_finish():
    gc.freeze()  # Or every full collection walks through all that torch and transformers have imported.


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRTAB_CACHE", str(tmp_path / "cache"))
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def warm_cache(tmp_path_factory):
    """One cache for the notebook runs, so that the real model's zero-shot scores are computed once."""
    return tmp_path_factory.mktemp("warm")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {family: tiny_model(family, folder / family) for family in FAMILIES}


NAMES = {
    "AGEP": "Age",
    "WKHP": "Usual hours worked per week past 12 months",
    "PINCP": "Total person's income (signed)",
    "SEX": "Sex",
    "SCHL": "Educational attainment",
    "RELP": "Relationship",
    "MAR": "Marital status",
    "POBP": "Place of birth (Recode)",
    "COW": "Class of worker",
    "MIL": "Military service",
    "DIS": "Disability recode",
    "ESR": "Employment status recode",
    "ESP": "Employment status of parents",
    "FER": "Gave birth to child within the past 12 months",
} | {code: code for code in ("OCCP", "RAC1P", "CIT", "MIG", "ANC", "NATIVITY", "DEAR", "DEYE", "DREM")}
WORDS = {
    "SEX": {"1": "Male", "2": "Female"},
    "SCHL": {"20": "Associate's degree", "21": "Bachelor's degree"},
    "RELP": {"00": "Reference person", "11": "Roomer or boarder"},
    "MAR": {"1": "Married", "5": "Never married or under 15 years old"},
    "POBP": {"012": "Florida/FL", "036": "New York/NY"},
    "COW": {"2": "Employee of a private not-for-profit, tax-exempt, or charitable organization"},
    "OCCP": {"2310": "EDU-Elementary And Middle School Teachers"},
    "MIL": {"b": "N/A (less than 17 years old)", "4": "Never served in the military"},
    "DIS": {"1": "With a disability", "2": "Without a disability"},
    "ESR": {"1": "Civilian employed, at work", "6": "Not in labor force"},
    "ESP": {"b": "N/A (not own child of householder, and not child in subfamily)"},
    "FER": {"b": "N/A (less than 15 years/greater than 50 years/ male)", "2": "No"},
}


@pytest.fixture(scope="session")
def census_files():
    """Made-up people in the Census Bureau's layout. The first two are those of Appendix A.3 and A.4."""
    rng, n = np.random.default_rng(0), 1500
    people = pd.DataFrame({"RT": "P", "PWGTP": 9, "PUBCOV": rng.integers(1, 3, n)})
    dictionary = io.StringIO()
    writer = csv.writer(dictionary)
    for code, name in NAMES.items():
        numeric = code in ("AGEP", "WKHP", "PINCP")
        words = {"1": "1 or more"} if numeric else WORDS.get(code, {"1": "Yes", "2": "No"})
        kind = [code, "N" if numeric else "C", 2]
        writer.writerows([["NAME", *kind, name], *(["VAL", *kind, c, c, text] for c, text in words.items())])
        people[code] = rng.choice([c.strip("b") for c in words], n)
    people["AGEP"], people["WKHP"], people["PINCP"] = rng.integers([10, 0, 0], [80, 60, 90_000], (n, 3)).T
    both = {"SEX": "2", "RAC1P": "1", "MAR": "5", "AGEP": 35}
    income = {"SCHL": "21", "RELP": "11", "WKHP": 32, "POBP": "012", "PINCP": 60_000}
    coverage = {"SCHL": "20", "MIL": "4", "DIS": "2", "PINCP": 0, "ESR": "6", "FER": "2"}
    for row, values in enumerate([both | income, both | coverage]):
        people.loc[row, list(values)] = list(values.values())
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("psam_p36.csv", people.to_csv(index=False))
    return {
        "csv_pny.zip": archive.getvalue(),
        "PUMS_Data_Dictionary_2018.csv": dictionary.getvalue().encode(),
    }


@pytest.fixture
def made_up_census(census_files, tmp_path, monkeypatch):
    """A data folder into which the Bureau's two files were put by hand."""
    folder = tmp_path / "data" / "acs_ny_2018"
    folder.mkdir(parents=True)
    for name, content in census_files.items():
        (folder / name).write_bytes(content)
    monkeypatch.setenv("FAIRTAB_DATA", str(folder.parent))
    return folder


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr("fairtab.running.fit.load_model", lambda *args, **kwargs: scripted)
    return (scripted := ScriptedModel(likes_income))


@pytest.fixture
def command(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        status = main(list(map(str, arguments)))
        return status, "".join(capsys.readouterr())

    return command


@pytest.fixture
def predict(command):
    def predict(table, *flags, out="out.csv"):
        if not isinstance(table, str):
            table.to_csv("in.csv", index=False)
        file = table if isinstance(table, str) else "in.csv"
        return command("predict", file, "--sensitive", "sex", "--question", "Repay?", "--out", out, *flags)

    return predict


@pytest.fixture
def apply(command):
    def apply(table, *flags):
        table.to_csv("new.csv", index=False)
        return command("apply", "rule", "new.csv", "--out", "again.csv", *flags)

    return apply
