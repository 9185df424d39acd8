import os
from pathlib import Path

import pytest

PUBLISHED = {
    "compas": "github.com/propublica/compas-analysis",
    "law_school": "github.com/TheRohanVerma/CMPUT622_FairSMOTE_vs_FairClassBal",
    "communities": "the UCI repository (Communities and Crime)",
    "student": "the UCI repository (Student Performance)",
    "fico": "github.com/fairmlbook/fairmlbook.github.io",
    "ten_ellipses": "github.com/eboix/high_precision_barycenters",
    "random_square": "github.com/eboix/high_precision_barycenters",
}


@pytest.fixture(scope="session")
def data_file():
    """The path of a public data file in the folder MMOT_DATA; skips the test without it."""

    def find(name):
        folder = os.environ.get("MMOT_DATA")
        if not folder or not (Path(folder) / name).is_file():
            source = next(place for key, place in PUBLISHED.items() if name.startswith(key))
            pytest.skip(f"{name} is not in the folder MMOT_DATA; it is published at {source}")
        return Path(folder) / name

    return find
