"""What a worker has written to a file in a global is on the disk when it has ended."""

import gzip
import subprocess
import sys
import zipfile

import pytest

CODE = """
import gzip, zipfile
def start():
    global files, archive
    files, archive = [open("plain", "w"), gzip.open("packed", "wt")], zipfile.ZipFile("archive", "w")
def write(text):
    archive.writestr(text, ""), [each.write(text) for each in files]
"""
RUN = """
from supervisor import Pool
with Pool(1, initializer=start, preload={preload}) as pool:
    pool.submit(write, "kept").result()
"""


@pytest.mark.parametrize(
    ("code", "preload"), [(CODE, False), ("from writing import *", True)], ids=["script", "module"]
)
def test_it_is_written_out(code, preload, tmp_path):
    (tmp_path / "writing.py").write_text(CODE)
    (tmp_path / "main.py").write_text(code + RUN.format(preload=preload))
    subprocess.run([sys.executable, "main.py"], cwd=tmp_path, check=True)
    assert ((tmp_path / "plain").read_text(), gzip.decompress((tmp_path / "packed").read_bytes())) == ("kept", b"kept")
    with zipfile.ZipFile(tmp_path / "archive") as archive:
        assert archive.namelist() == ["kept"]
