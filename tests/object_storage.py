"""Real servers on loopback for the tests of URLs: SeaweedFS, a relay that can lose the connection, a web server."""

import asyncio
import contextlib
import hashlib
import http.server
import os
import re
import shutil
import socket
import socketserver
import subprocess
import threading
import time
import urllib.request

import pytest
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, StaticFileHandler

ACCESS_KEY, SECRET_KEY = "TESTACCESSKEY7Q", "test-secret-key-9Z"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextlib.contextmanager
def seaweedfs(folder):
    """Run SeaweedFS with an empty bucket called `bucket`, and yield its S3 port."""
    if not shutil.which("weed"):
        if os.environ.get("CI"):
            pytest.fail("SeaweedFS's `weed` is not on the PATH.")
        pytest.skip("needs SeaweedFS's `weed` on the PATH")
    services = ["s3.port", "filer.port", "master.port", "volume.port"]
    services += [f"{service}.grpc" for service in services]
    ports = dict(zip(services, free_ports(len(services)), strict=True))
    command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=256", "-volume.max=100", "-s3", "-s3.port.iceberg=0"]
    command += [f"-{service}={port}" for service, port in ports.items()]
    keys = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
    with (folder / "log").open("wb") as log:
        server = subprocess.Popen(command, cwd=folder, env=os.environ | keys, stdout=log, stderr=log)
    try:
        _wait_for_bucket(server, ports, folder / "log")
        yield ports["s3.port"]
    finally:
        server.kill()
        server.wait()


def _wait_for_bucket(server, ports, log):
    """Make the bucket through the filer, as the S3 client cannot, and wait until S3 answers."""
    request = urllib.request.Request(f"http://127.0.0.1:{ports['filer.port']}/buckets/bucket/", method="POST")
    deadline = time.monotonic() + 180
    while server.poll() is None and time.monotonic() < deadline:
        try:
            socket.create_connection(("127.0.0.1", ports["s3.port"]), 5).close()
            return urllib.request.urlopen(request, timeout=30).close()
        except OSError:
            time.sleep(0.3)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}")


@contextlib.contextmanager
def web_server(folder):
    """Serve a folder's files, whole or in ranges, and yield the address."""

    async def start():
        application = Application([("/(.*)", StaticFileHandler, {"path": str(folder)})], log_function=lambda _: None)
        server = HTTPServer(application)
        server.add_sockets(sockets)
        return server

    sockets, loop = bind_sockets(0, "127.0.0.1"), asyncio.new_event_loop()
    server = loop.run_until_complete(start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield f"http://127.0.0.1:{sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(server.stop)
        asyncio.run_coroutine_threadsafe(server.close_all_connections(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class Relay(socketserver.ThreadingTCPServer):
    """Passes bytes to and from a port, and counts them and the requests. After `limit` bytes it drops them."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.passed, self.requests, self.limit = port, 0, 0, float("inf")
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, client, _):
        with socket.create_connection(("127.0.0.1", self.port)) as server:
            answers = threading.Thread(target=self._pass, args=(server, client), daemon=True)
            answers.start()
            self._pass(client, server)
            answers.join()

    def _pass(self, source, target):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and self.passed < self.limit:
                self.passed += len(data)
                self.requests += bool(re.match(rb"[A-Z]+ /\S* HTTP/1", data))
                target.sendall(data)
        for each in (source, target):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


class Service(http.server.ThreadingHTTPServer):
    """A server whose `answer(request)` returns a status, headers and a body. It lists the requests."""

    daemon_threads = True

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.requests = answer, []
        self.address = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.command, self.path))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, body = self.server.answer(self)
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_DELETE = do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


def file_answer(request, data):
    """The answer to a request for a file or a range of it."""
    headers = {"ETag": f'"{hashlib.sha1(data).hexdigest()}"', "Last-Modified": "Fri, 01 Jan 2027 00:00:00 GMT"}
    if "Range" not in request.headers:
        return 200, headers, data
    start, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
    return 206, headers | {"Content-Range": f"bytes {start}-{last}/{len(data)}"}, data[start : last + 1]
