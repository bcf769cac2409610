"""A webhook's receiver, and a SOCKS proxy that leads only to it. Both listen on loopback."""

import select
import socket
import ssl
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import ip_address
from socketserver import BaseRequestHandler, ThreadingTCPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

LOOPBACK = "127.0.0.1"


def self_signed(folder):
    """The path of a certificate for loopback, with its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=receiver")
    valid = (now - timedelta(1), now + timedelta(1))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, *valid)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(LOOPBACK))]), False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    path = folder / "receiver.pem"
    path.write_bytes(certificate.public_bytes(Encoding.PEM) + private)
    return path


class _InAThread:
    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Receiver(_InAThread, HTTPServer):
    """It answers with its `statuses`, and then with 204."""

    def __init__(self, certificate=None):
        super().__init__((LOOPBACK, 0), _Hook)
        self.url = f"{'https' if certificate else 'http'}://{LOOPBACK}:{self.server_port}/hook"
        self.calls, self.statuses, self.headers = [], [], {"Location": "/elsewhere"}
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.calls.append((self.path, dict(self.headers), body))
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 204)
        for name, value in self.server.headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class SocksProxy(_InAThread, ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, receiver):
        super().__init__((LOOPBACK, 0), _Relay)
        self.url = f"socks5://{LOOPBACK}:{self.server_address[1]}"
        self.port, self.connections = receiver.server_port, 0


class _Relay(BaseRequestHandler):
    def handle(self):
        client, port = self.request, self.server.port
        target = b"\1" + socket.inet_aton(LOOPBACK) + port.to_bytes(2)
        client.recv(3, socket.MSG_WAITALL)
        client.sendall(b"\5\0")  # no password is needed
        assert client.recv(10, socket.MSG_WAITALL) == b"\5\1\0" + target
        client.sendall(b"\5\0\0" + target)
        self.server.connections += 1
        with socket.create_connection((LOOPBACK, port)) as receiver, suppress(ConnectionError):
            other = {client: receiver, receiver: client}
            while data := (ready := select.select(other, [], [])[0][0]).recv(2**16):
                other[ready].sendall(data)
