"""Where the API server is, how to trust it, and who we are to it."""

import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct


class CredentialsError(OSError):
    """The credentials can't be had at present. The message names the file and the field."""


class Credentials(Struct, frozen=True, kw_only=True):
    """Certificates and keys are PEM. Without `authority`, the system's authorities are trusted."""

    server: str
    authority: bytes = b""
    is_insecure: bool = False
    server_name: str = ""
    proxy_url: str = ""
    certificate: bytes = b""
    key: bytes = b""
    # The value of the Authorization header.
    authorization: str = ""
    # The headers that ask to act as another user.
    impersonation: tuple[tuple[str, str], ...] = ()

    def __repr__(self) -> str:
        return f"Credentials(server={self.server!r})"

    def tls_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # Go trusts any certificate in the bundle, whether or not it is a root.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if self.is_insecure:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif self.authority:
            with _naming("certificate-authority"):
                context.load_verify_locations(cadata=self.authority.decode("ascii", "ignore"))
        else:
            context.load_default_certs()
        if self.certificate:
            pair = self.certificate + b"\n" + self.key
            with _as_file(pair) as path, _naming("client-certificate and client-key"):
                context.load_cert_chain(path, password="")
        return context


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """OpenSSL takes keys only by path, and a pod's root file system may be read-only."""
    if hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("pem"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "pem")).write_bytes(content)
            yield str(path)


@contextmanager
def _naming(fields: str) -> Iterator[None]:
    try:
        yield
    except (ssl.SSLError, ValueError) as error:
        raise CredentialsError(f"{fields}: not usable PEM: {error}") from error
