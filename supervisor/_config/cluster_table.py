"""The `[cluster]` table, as validated data. `supervisor launch` makes one from its arguments."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

from supervisor._config.document import BadConfig
from supervisor._core import kinds
from supervisor._core.kinds import Kind, Span, check_values, kinds_of

if TYPE_CHECKING:
    import ssl

_MAX_NODES = 10_000  # whose names still fit into one value in etcd
_LONGEST_JOB = 200
_SHORTEST_LEASE, _LONGEST_LEASE = 1, 3600
_TLS_FILES = ("cacert", "cert", "key")
_EXAMPLES = {"etcd": '"http://etcd0:2379"', "nodes": "2", "job": '"${SLURM_JOB_ID}"'}


def _endpoints(value: object) -> object:
    members = value.split(",") if isinstance(value, str) else value
    if not isinstance(members, list) or not members:
        raise ValueError(f"must be a URL or a list of them, not {value!r}")
    endpoints = tuple(dict.fromkeys(map(_endpoint, members)))
    if len({urlsplit(each).scheme for each in endpoints}) > 1:
        raise ValueError("must be all http or all https")
    return endpoints


def _endpoint(value: object) -> str:
    spelled = value.strip().rstrip("/") if isinstance(value, str) else ""
    if "@" in spelled:  # and it is not shown
        raise ValueError("takes no user or password; etcd can ask for a client certificate")
    try:
        url = urlsplit(spelled)
        (url.hostname or "").encode("idna")
        if url.scheme in ("http", "https") and url.hostname and url.port and not (url.query or url.fragment):
            return spelled
    except ValueError:
        pass
    raise ValueError(f"must be a URL with a port, such as http://etcd0:2379, not {value!r}")


def _job(value: object) -> object:
    job = str(kinds.TEXT.read(str(value) if type(value) is int else value))
    if len(job) > _LONGEST_JOB:
        raise ValueError(f"must have at most {_LONGEST_JOB} characters")
    return job


@dataclass(frozen=True, kw_only=True)
class Cluster:
    etcd: Annotated[tuple[str, ...], Kind(_endpoints)]  # or the tcp:// endpoint of a launcher's store
    nodes: Annotated[Span, kinds.span(most=_MAX_NODES)]
    job: Annotated[str, Kind(_job)]
    lease: Annotated[float, kinds.SECONDS] = 15.0
    join_timeout: Annotated[float, kinds.POSITIVE_SECONDS] = 600.0
    last_call: Annotated[float, kinds.SECONDS] = 30.0
    address: Annotated[str | None, kinds.TEXT] = None
    cacert: Annotated[str | None, kinds.TEXT] = None
    cert: Annotated[str | None, kinds.TEXT] = None
    key: Annotated[str | None, kinds.TEXT] = None
    serves_store: bool | None = None  # by default, the first launcher that can

    def check(self, spell: Callable[[str], str] = str) -> None:
        """`spell` gives what the user calls a key."""
        check_values(kinds_of(Cluster), vars(self), spell)
        if not _SHORTEST_LEASE <= self.lease <= _LONGEST_LEASE:
            raise ValueError(f"{spell('lease')} must be from {_SHORTEST_LEASE} to {_LONGEST_LEASE} s, not {self.lease}")
        if not self.uses_tls and (key := next((each for each in _TLS_FILES if getattr(self, each)), None)):
            raise ValueError(f"{key} is for https, and etcd is at {self.etcd[0]}")

    @property
    def is_served_by_a_launcher(self) -> bool:
        return urlsplit(self.etcd[0]).scheme == "tcp"

    @property
    def uses_tls(self) -> bool:
        return urlsplit(self.etcd[0]).scheme == "https"

    def check_usable(self, folder: Path) -> None:
        if not self.is_served_by_a_launcher and find_spec("aiohttp") is None:
            raise BadConfig("etcd needs aiohttp; run: pip install 'worker-supervisor[etcd]'")
        self.tls(folder)

    def tls(self, folder: Path) -> "ssl.SSLContext | None":
        """From the files as they are now, so that a restart takes up a renewed certificate."""
        if not self.uses_tls:
            return None
        import ssl

        cacert, cert, key = (self._file(name, folder) for name in _TLS_FILES)
        if key and not cert:
            raise BadConfig("there is a key for etcd, but no cert; set cert, or $ETCDCTL_CERT")
        try:
            context = ssl.create_default_context(cafile=cacert)
        except ssl.SSLError:
            raise BadConfig(f"cacert: {cacert} holds no certificate in PEM format") from None
        if cacert:
            # From 3.13 on, Python wants extensions that a plain `openssl req -x509` leaves out. etcdctl does not.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        try:
            if cert:
                context.load_cert_chain(cert, key, password="")  # or OpenSSL would prompt for one
        except ssl.SSLError:
            files = f"{cert} and {key} do not hold" if key else f"{cert} does not hold"
            raise BadConfig(f"cert: {files} a certificate and its key, in PEM format and not encrypted") from None
        return context

    def _file(self, name: str, folder: Path) -> Path | None:
        variable = f"ETCDCTL_{name.upper()}"
        if spelled := getattr(self, name):
            source, path = name, Path(folder, os.path.expanduser(spelled))
        elif spelled := os.environ.get(variable):
            source, path = f"${variable}", Path(spelled)
        else:
            return None
        try:
            path.open().close()
        except OSError as error:
            raise BadConfig(f"{source}: cannot read {path}: {error.strerror}") from None
        return path


def cluster_of(given: dict[str, Any]) -> Cluster:
    for key, example in _EXAMPLES.items():
        if key not in given:
            raise ValueError(f"{key} is missing; add {key} = {example}")
    cluster = Cluster(**given)
    cluster.check()
    return cluster
