"""Servers on loopback that stand for the outside world, and record all that reaches them."""

import contextlib
import os
import re
import socket
import ssl
import subprocess
import threading
import time


class Outside:
    """Listens for TCP on `port`, for TLS on `tls_port`, for datagrams on `udp_port`, and on a Unix socket, `daemon`.

    Every HTTP request gets a 200, and the connection is kept alive.
    """

    def __init__(self, certificate=None):
        self._streams, self._listeners, self._datagrams = [], [], []
        self.daemon = f"\0gradrepair-test-{os.getpid()}-{id(self)}"
        self.port = self._listen(socket.create_server(("127.0.0.1", 0)))[1]
        self._listen(socket.create_server(self.daemon, family=socket.AF_UNIX))
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.tls_port = self._listen(socket.create_server(("127.0.0.1", 0)), context)[1]
        self._udp = socket.socket(type=socket.SOCK_DGRAM)
        self._udp.bind(("127.0.0.1", 0))
        self._udp.setblocking(False)
        self.udp_port = self._udp.getsockname()[1]

    def received(self):
        """The text of all that has arrived, once every client has hung up."""
        for thread, _ in self._streams:
            thread.join(10)
        with contextlib.suppress(BlockingIOError):
            while True:
                self._datagrams.append(self._udp.recv(2**16))
        return b"\n".join([*(content for _, content in self._streams), *self._datagrams]).decode("latin-1")

    def has_clients(self):
        return bool(self._streams)

    def close(self):
        for listener in self._listeners:
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()
        self._udp.close()

    def _listen(self, listener, context=None):
        def accept():
            with contextlib.suppress(OSError):
                while True:
                    content = bytearray()
                    thread = threading.Thread(
                        target=_answer, args=(listener.accept()[0], context, content), daemon=True
                    )
                    thread.start()
                    self._streams.append((thread, content))

        self._listeners.append(listener)
        threading.Thread(target=accept, daemon=True).start()
        return listener.getsockname()


def _answer(connection, context, content):
    answered = 0
    with contextlib.suppress(OSError), context.wrap_socket(connection, True) if context else connection as stream:
        while chunk := stream.recv(2**16):
            content += chunk
            for _ in re.findall(rb" HTTP/1\.1\r\n", content)[answered:]:
                answered += 1
                time.sleep(0.01)  # for the body
                stream.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")


def make_certificate(path):
    """A key and its own certificate for 127.0.0.1, in one file."""
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", f"{path}.key"]
    made = subprocess.run(["openssl", "req", "-x509", *key, *subject], check=True, capture_output=True)
    path.write_bytes(made.stdout + path.with_name(f"{path.name}.key").read_bytes())
    return path
