"""The directories of keys and certificates with which a coordinator and its sites meet."""

import ipaddress
import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric import ec

from cotd._utils.atomic import is_absent_or_empty
from cotd.errors import CotdError, format_list

COORDINATOR, LOOPBACK = "coordinator", "127.0.0.1"
MANIFEST, AUTHORITY, CERTIFICATE, KEY = "federation.json", "ca.pem", "server.pem", "private.key"
VALIDITY = timedelta(days=730)
MIN_SITE_COUNT = 2


@dataclass(frozen=True)
class Credentials:
    directory: Path
    name: str
    host: str
    port: int
    public_keys: dict[str, str]  # by site; only the coordinator has them

    @classmethod
    def load(cls, directory: Path, is_coordinator: bool) -> Credentials:
        if not (directory / MANIFEST).is_file():
            raise CotdError(f"{directory} has no {MANIFEST}; pass a directory of `federate init`")
        credentials = cls(directory.resolve(), **json.loads((directory / MANIFEST).read_bytes()))
        if (credentials.name == COORDINATOR) != is_coordinator:
            expected = "the coordinator" if is_coordinator else "a site"
            raise CotdError(f"{directory} has the keys of {credentials.name!r}, not of {expected}")
        return credentials


def _parse_address(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and ":" not in parts.hostname:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise CotdError(f"address is {address!r}; expected HOST:PORT, with a name or an IPv4 address")


def _make_subject_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _issue_certificates(host: str, key: ec.EllipticCurvePrivateKey) -> tuple[bytes, bytes]:
    """Return those of a new authority and of the server. The authority's key is discarded."""
    authority_key, now = ec.generate_private_key(ec.SECP384R1()), datetime.now(UTC)
    issuer, subject = (
        x509.Name.from_rfc4514_string(f"CN=cotd {n}") for n in ("authority", "server")
    )
    builder = x509.CertificateBuilder(issuer_name=issuer).not_valid_after(now + VALIDITY)
    builder = builder.not_valid_before(now - timedelta(days=1))
    public_key = authority_key.public_key()
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    authority = (
        builder.subject_name(issuer)
        .public_key(public_key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), critical=False)
    )
    names = [_make_subject_name(each) for each in dict.fromkeys([host, LOOPBACK])]
    server = (
        builder.subject_name(subject)
        .public_key(key.public_key())
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(public_key), False)
    )
    first, second = (
        each.serial_number(x509.random_serial_number()).sign(authority_key, hashes.SHA384())
        for each in (authority, server)
    )
    return first.public_bytes(formats.Encoding.PEM), second.public_bytes(formats.Encoding.PEM)


def write_credentials(output_directory: Path, sites: list[str], address: str) -> None:
    """Write a subdirectory for the coordinator, and one for each site."""
    host, port = _parse_address(address)
    if invalid := [name for name in sites if not re.fullmatch(r"\w[\w-]*", name)]:
        raise CotdError(f"sites has {format_list(invalid)}; use letters, digits and hyphens")
    names = [*sites, COORDINATOR]
    if len(sites) < MIN_SITE_COUNT or len({name.casefold() for name in names}) < len(names):
        expected = f"{MIN_SITE_COUNT} or more distinct names, other than {COORDINATOR!r}"
        raise CotdError(f"sites is {format_list(sites)}; expected {expected}")
    if not is_absent_or_empty(output_directory):
        raise CotdError(f"will not replace {output_directory}: it is not an empty directory")
    keys = {name: ec.generate_private_key(ec.SECP384R1()) for name in names}
    authority, certificate = _issue_certificates(host, keys[COORDINATOR])
    public_format = formats.Encoding.PEM, formats.PublicFormat.SubjectPublicKeyInfo
    public_keys = {
        name: keys[name].public_key().public_bytes(*public_format).decode() for name in sites
    }
    for name, key in keys.items():
        (directory := output_directory / name).mkdir(0o700, parents=True)
        is_site = name != COORDINATOR
        key_format = formats.PrivateFormat.OpenSSH if is_site else formats.PrivateFormat.PKCS8
        (directory / KEY).touch(mode=0o600)
        (directory / KEY).write_bytes(
            key.private_bytes(formats.Encoding.PEM, key_format, formats.NoEncryption())
        )
        (directory / AUTHORITY).write_bytes(authority)
        manifest = {"name": name, "host": host, "port": port}
        known_keys = {"public_keys": {} if is_site else public_keys}
        (directory / MANIFEST).write_text(json.dumps(manifest | known_keys, indent=1))
    (output_directory / COORDINATOR / CERTIFICATE).write_bytes(certificate)
