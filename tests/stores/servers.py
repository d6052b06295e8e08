"""Servers on loopback that fail on purpose."""

import json
import socket
import socketserver
import threading
import zlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote


@contextmanager
def _serving(server):
    server.daemon_threads = False  # so that closing it waits for them
    thread = threading.Thread(target=server.serve_forever, args=[0.01])
    with server:
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


class _Files(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.headers)
        data, fault = server.files.get(self.path), server.faults.pop(0) if server.faults else None
        if data is None or isinstance(fault, int):
            self.send_error(fault or 404)
            return
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.has_ranges else 0
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        self.send_header("Content-Length", len(data) - start)
        self.send_header("ETag", f'"{zlib.crc32(data)}"')
        self.end_headers()
        with suppress(OSError):  # the client has seen enough
            self.wfile.write(data[start : (start + len(data)) // 2 if fault == "cut" else None])

    def log_message(self, *_):
        pass


@contextmanager
def web_server(files, *, has_ranges=True, context=None):
    """Each request takes the next of its `faults`: a status, "cut", or None."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Files)
    server.files, server.has_ranges, server.faults, server.requests = files, has_ranges, [], []
    server.address = f"{'https' if context else 'http'}://127.0.0.1:{server.server_port}"
    if context:
        server.socket = context.wrap_socket(server.socket, server_side=True)
    with _serving(server):
        yield server


class _Hub(BaseHTTPRequestHandler):
    """As much of Hugging Face's API as reading the dataset org/corpus takes. A listing has one file on each page."""

    def do_GET(self):
        path, _, query = unquote(self.path).partition("?")
        if "/resolve/main/" in path:
            start, end = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            self._send(self.server.files[path.partition("/resolve/main/")[2]][start : end + 1], 206)
        elif "/tree/main" in path:
            page = int(parse_qs(query).get("page", [0])[0])
            link = f'<{self.server.address}{quote(path)}?page={page + 1}>; rel="next"'
            names = list(self.server.files)
            self._describe(names[page : page + 1], {"Link": link} if page + 1 < len(names) else {})
        else:
            self._send(b'{"id": "org/corpus"}')

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self._describe([name for name in form["paths"] if name in self.server.files], {})

    def _describe(self, names, headers):
        files = {name: self.server.files[name] for name in names}
        facts = [{"type": "file", "path": name, "size": len(data), "oid": data.hex()} for name, data in files.items()]
        self._send(json.dumps(facts).encode(), headers=headers)

    def _send(self, data, status=200, headers=()):
        self.send_response(status)
        for header in {"Content-Length": len(data), **dict(headers)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextmanager
def hub(files):
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Hub)
    server.files, server.address = files, f"http://127.0.0.1:{server.server_port}"
    with _serving(server):
        yield server


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.target)) as other:
            asking = threading.Thread(target=self._copy, args=[self.request, other, False])
            asking.start()
            self._copy(other, self.request, True)
            asking.join()

    def _copy(self, source, target, may_cut):
        with suppress(OSError):
            while data := source.recv(65536):
                self.server.passed += len(data) * may_cut
                if may_cut and self.server.cuts and self.server.passed > self.server.cuts[0]:
                    del self.server.cuts[0]
                    break
                target.sendall(data)
        for each in (source, target):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


@contextmanager
def cutting_proxy(port, cuts):
    """It hangs up whenever the bytes of all answers pass one of the `cuts`."""
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay)
    server.target, server.cuts, server.passed = port, list(cuts), 0
    server.address = f"http://127.0.0.1:{server.server_address[1]}"
    with _serving(server):
        yield server
