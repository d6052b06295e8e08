"""Code that has changed is run, also if its size and time have not."""

import os

import pytest

from tests.processes import wait_until


def deploy(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    os.utime(file, (1, 1))
    clock = file.with_name("clock")  # the file system's, which moves in steps
    wait_until(lambda: clock.touch() or clock.stat().st_mtime_ns > file.stat().st_ctime_ns)


@pytest.mark.parametrize("options", ["", "preload = true"])
def test_only_an_installed_module_is_taken_for_unchanged(job, options):
    def deploy_all(version):
        deploy(job.folder / "parts/part.py", f"N = {version}")
        deploy(installed / "library.py", f"N = {version}")
        work = f"def work(_): return {version}, parts.part.N, library.N"
        deploy(job.folder / "jobs.py", f"import library, parts.part\ndef one(): return [0]\n{work}")

    def compiled():
        return {each: each.stat().st_mtime_ns for each in job.folder.rglob("*.pyc")}

    installed = job.folder / ".venv/site-packages"
    job.env.pop("PYTHONDONTWRITEBYTECODE", None)
    job.env.pop("PYTHONPYCACHEPREFIX", None)
    job.env["PYTHONPATH"] = os.pathsep.join([str(installed), *filter(None, [job.env.get("PYTHONPATH")])])
    job.pipeline("one", "work", options=options)
    for version in (1, 2):
        deploy_all(version)
        assert job.run() == 0
        assert job.results == [[version, version, 1]]
    before = compiled()
    assert job.run() == 0
    assert len(before) == 3
    assert compiled() == before
