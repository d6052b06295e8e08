import pytest


@pytest.fixture
def job(job):
    job.file = job.folder / "new" / "my-job.toml"
    job.unit = job.file.with_name("supervisor@my-job.service")
    return job


def test_the_starter_runs_as_it_is_and_keeps_its_state_where_it_was_told(job):
    state = job.root / "${kept} here"
    assert job.run("--state-dir", state, command="init") == 0
    assert job.run() == 0
    assert job.results == [{"number": n, "square": n * n} for n in range(10)]
    assert (state / "state.db").exists()
    assert f'--state-dir "{job.root}/$${{kept}} here"' in job.unit.read_text()


def test_the_unit_of_a_cluster_leaves_the_hosts_subfolder_to_the_daemon(job):
    job.file.parent.mkdir()
    job.write("[cluster]")
    assert job.run(command="init") == 0
    assert f'"STATE_DIRECTORY={job.state}"' in job.unit.read_text()


def test_nothing_is_overwritten(job):
    job.file.parent.mkdir()
    job.write("mine")
    assert job.run(command="init") == 0
    assert set(job.file.parent.iterdir()) == {job.file, job.unit}
    job.unit.write_text("mine too")
    assert job.run(command="init") == 2
    assert "remove one to have it written again" in job.log
    assert job.file.read_text() == "mine"
    job.file.unlink()
    assert job.run(command="init") == 0
    assert f"kept {job.unit}" in job.log
    assert job.unit.read_text() == "mine too"


@pytest.mark.parametrize(("name", "message"), [("my job.toml", "NAME.toml"), ("a\nb/job.toml", "a unit cannot name")])
def test_what_a_unit_cannot_name_is_refused_before_anything_is_written(job, name, message):
    job.file = job.folder / "new" / name
    assert job.run(command="init") == 2
    assert message in job.log
    assert not (job.folder / "new").exists()
