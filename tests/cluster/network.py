"""Hosts in network namespaces of their own, on a switch that is in another. The machine's own network is untouched.

A namespace lasts as long as the `cat` that holds it, which ends with its standard input, and so with this process.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from base64 import b64decode, b64encode
from contextlib import ExitStack

from tests.processes import wait_until

ENV = {**os.environ, "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
SWITCH = "10.0.0.254"

_TOOLS = ("etcd", "ip", "nsenter", "setpriv", "unshare")
_POST = """
import sys, urllib.request
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
sys.stdout.buffer.write(opener.open(sys.argv[1], sys.argv[2].encode(), 10).read())
"""


def why_not():
    if missing := [each for each in _TOOLS if not shutil.which(each, path=ENV["PATH"])]:
        return f"needs {' and '.join(missing)}"
    if os.geteuid() or subprocess.run(["unshare", "--net", "--uts", "true"], capture_output=True).returncode:
        return "needs root, and network namespaces"
    return None


class Host:
    def __init__(self, name, address):
        self.name, self.address = name, address
        script = f"hostname {name} && ip link set lo up && echo up && exec cat"
        self.holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=ENV
        )
        assert self.holder.stdout.readline() == b"up\n"
        self.enter = ["nsenter", f"--target={self.holder.pid}", "--net", "--uts"]

    def ip(self, *commands):
        subprocess.run([*self.enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True, env=ENV)


class Network(ExitStack):
    def __init__(self, names):
        super().__init__()
        self.switch = self._add("switch", SWITCH)
        # A bridge whose address changes, or whose last port goes, forgets its neighbours. It asks for them again only
        # once a second, which would make an outage that much longer.
        self.switch.ip("link add hub address 02:00:00:00:00:01 type bridge", f"address add {SWITCH}/24 dev hub")
        self.switch.ip("link add idle type veth peer name unused", "link set idle master hub up", "link set unused up")
        self.switch.ip("link set hub up")
        self.hosts = [self._add(name, f"10.0.0.{number}") for number, name in enumerate(names, 1)]
        for host in self.hosts:
            self.switch.ip(f"link add to-{host.name} type veth peer name eth0 netns {host.holder.pid}")
            self.switch.ip(f"link set to-{host.name} master hub up")
            host.ip(f"address add {host.address}/24 dev eth0", "link set eth0 up")

    def _add(self, name, address):
        host = Host(name, address)
        self.enter_context(host.holder)
        return host

    def cut(self, host):
        """Its packets vanish, and nothing tells it so."""
        self.switch.ip(f"link set to-{host.name} nomaster")

    def mend(self, host):
        self.switch.ip(f"link set to-{host.name} master hub")


class Etcd(ExitStack):
    """On the switch. Member N serves on port 2379 + 10 N."""

    def __init__(self, network, folder, members=1, tls=()):
        super().__init__()
        self._switch, self._folder, self._tls = network.switch, folder, tls
        self.urls = [f"{'https' if tls else 'http'}://{SWITCH}:{2379 + 10 * each}" for each in range(members)]
        self._peers = [f"http://127.0.0.1:{2380 + 10 * each}" for each in range(members)]
        self.members = [self.start(each) for each in range(members)]
        self.wait_until_ready()

    def wait_until_ready(self):
        wait_until(lambda: all("serving " in self._log(each).read_text() for each in range(len(self.members))))

    def start(self, number):
        options = {
            "name": f"m{number}",
            "data-dir": self._folder / f"etcd-{number}",
            "listen-client-urls": self.urls[number],
            "advertise-client-urls": self.urls[number],
            "listen-peer-urls": self._peers[number],
            "initial-advertise-peer-urls": self._peers[number],
            "initial-cluster": ",".join(f"m{at}={url}" for at, url in enumerate(self._peers)),
            "heartbeat-interval": 10 if len(self.urls) == 1 else 30,
            "election-timeout": 100 if len(self.urls) == 1 else 300,
        }
        words = [*self._switch.enter, "setpriv", "--pdeathsig=KILL", "etcd", *self._tls]
        words += [f"--{key}={value}" for key, value in options.items()]
        with open(self._log(number), "w") as log:
            member = self.enter_context(subprocess.Popen(words, stdout=log, stderr=log, env={"PATH": ENV["PATH"]}))
        self.callback(member.send_signal, signal.SIGKILL)
        return member

    def _log(self, number):
        return self._folder / f"etcd-{number}.log"

    def call(self, method, **request):
        words = [sys.executable, "-ISc", _POST, f"{self.urls[0]}/v3/{method}", json.dumps(request)]
        return json.loads(subprocess.check_output([*self._switch.enter, *words]))

    def contents(self):
        everything = b64encode(b"\0").decode()
        pairs = self.call("kv/range", key=everything, range_end=everything).get("kvs", [])
        return {b64decode(each["key"]).decode(): json.loads(b64decode(each["value"])) for each in pairs}

    def compact(self):
        """Everything up to a revision that no watcher has seen."""
        for _ in range(2):
            self.call("kv/put", key="eA==", value="MA==")
        self.call("kv/compaction", revision=self.call("kv/deleterange", key="eA==")["header"]["revision"])
