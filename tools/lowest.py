"""Print a constraints file for pip, with the lowest version that pyproject.toml allows of all that users install."""

import tomllib

from tools.docstrings import ROOT

USERS_EXTRAS = ("az", "etcd", "gs", "hf", "mpi", "parquet", "ray", "s3", "torch")

if __name__ == "__main__":
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (each for name in USERS_EXTRAS for each in project["optional-dependencies"][name])
    for requirement in (*project["dependencies"], *extras):
        print(requirement.replace(">=", "==", 1))
