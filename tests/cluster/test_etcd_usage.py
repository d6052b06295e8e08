"""Mistakes are told before anything is contacted."""

import sys

import pytest

from supervisor._cli.commands.launch_ranks import Arguments, _configure
from supervisor._config.config import load_config
from supervisor._config.document import BadConfig
from supervisor._core.kinds import Span

RANKS = '[[process]]\ncommand = ["true"]\ncount = 2\n'
TABLE = {"etcd": '"https://127.0.0.1:9"', "nodes": "2", "job": '"j"'}


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in ("CACERT", "CERT", "KEY"):
        monkeypatch.delenv(f"ETCDCTL_{name}", raising=False)

    def load(processes=RANKS, **keys):
        lines = [f"{key} = {value}" for key, value in (TABLE | keys).items() if value is not None]
        (tmp_path / "job.toml").write_text("\n".join([processes, "[cluster]", *lines]))
        config = load_config(str(tmp_path / "job.toml"))
        config.cluster.check_usable(config.folder)
        return config.cluster

    return load


def test_endpoints_are_a_list_or_have_commas(load):
    expected = ("http://a:1", "http://[::1]:2")
    assert load(etcd='"http://a:1/, http://[::1]:2"').etcd == load(etcd=list(expected)).etcd == expected


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"job": None}, "cluster: job is missing"),
        ({"job": '""'}, "job must not be empty"),
        ({"nodes": 0}, "nodes must be at least 1"),
        ({"nodes": [3, 2]}, "nodes must have the smaller number first, not 3:2"),
        ({"nodes": [1, 2, 3]}, "nodes must be one number, or the least and the most"),
        ({"nodes": '"2:many"'}, "nodes must be a whole number, not 'many'"),
        ({"etcd": '"etcd0:2379"'}, "etcd must be a URL with a port"),
        ({"etcd": '"http://a:1,https://b:1"'}, "all http or all https"),
        ({"etcd": '"http://me:secret@a:1"'}, "takes no user or password; [^:]*$"),
        ({"lease": '"10ms"'}, "lease must be from 1 to 3600 s"),
        ({"leese": 5}, "did you mean 'lease'"),
        ({"etcd": '"http://a:1"', "cert": '"c"'}, "cert is for https"),
        ({"cacert": '"absent"'}, "cacert: cannot read .*absent: No such file"),
        ({"cacert": '"job.toml"'}, "holds no certificate"),
        ({"cert": '"job.toml"'}, "does not hold a certificate and its key"),
        ({"key": '"job.toml"'}, "but no cert"),
        ({"processes": '[[process]]\ncommand = ["true"]'}, r"no \[\[process\]\] has a count"),
    ],
)
def test_a_mistake_in_the_table(load, keys, message):
    with pytest.raises(BadConfig, match=message):
        load(**keys)


def test_a_missing_extra_gets_the_install_command(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    with pytest.raises(BadConfig, match=r"pip install 'worker-supervisor\[etcd\]'"):
        load()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"etcd": None}, "--job goes with --etcd"),
        ({"job": None}, "--etcd needs --nodes, and --job"),
        ({"nodes": None}, "--etcd needs --nodes, and --job"),
        ({"node_rank": 0}, "drop --node-rank"),
        ({"join_timeout": "soon"}, "--join-timeout must be seconds"),
        ({"lease": "0"}, "--lease must be from 1"),
    ],
)
def test_a_mistake_in_the_flags(flags, message):
    good = {"target": ["true"], "kind": "command", "count": 1, "grace": "1", "nodes": Span(2, 2)}
    good |= {"etcd": "http://a:1", "job": "j", **dict.fromkeys(["node_rank", "master", "lease", "join_timeout"])}
    with pytest.raises(ValueError, match=message):
        _configure(Arguments(**good | flags))
