"""TLS in front of a loopback server, with a certificate that only its own new CA vouches for."""

import contextlib
import ipaddress
import select
import socket
import socketserver
import ssl
import threading
from datetime import datetime, timedelta, timezone
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class TlsProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, target_url, folder, names=()):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"https://127.0.0.1:{self.server_address[1]}"
        self._target = ("127.0.0.1", urlsplit(target_url).port)
        folder.mkdir()
        self.ca_file = str(folder / "ca.pem")
        _issue(folder, names)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(folder / "server.pem")
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)

    def finish_request(self, request, _address):
        with (
            contextlib.suppress(OSError),
            self._tls.wrap_socket(request, server_side=True) as client,
            socket.create_connection(self._target) as server,
        ):
            _relay(client, server)


def _relay(client, server):
    while True:
        for source in select.select([client, server], [], [])[0]:
            if not (data := source.recv(65536)):
                return
            (server if source is client else client).sendall(data)


def _issue(folder, names):
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now = datetime.now(timezone.utc)

    def certificate(name, subject_key, *extensions):
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string(f"CN={folder.name}"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=subject_key.public_key(),
            serial_number=x509.random_serial_number(),
        )
        builder = builder.not_valid_before(now - timedelta(days=1)).not_valid_after(now + timedelta(days=1))
        for extension in (*extensions, x509.SubjectKeyIdentifier.from_public_key(subject_key.public_key())):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(PEM)

    signs_certificates = x509.KeyUsage(*[False] * 5, True, *[False] * 3)
    (folder / "ca.pem").write_bytes(
        certificate(folder.name, ca_key, x509.BasicConstraints(ca=True, path_length=0), signs_certificates)
    )
    (folder / "server.pem").write_bytes(
        key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        + certificate(
            "proxy",
            key,
            x509.SubjectAlternativeName(
                [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), *map(x509.DNSName, names)]
            ),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
        )
    )
