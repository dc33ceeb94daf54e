"""Temporary certificate authorities for etcd and for the control-plane hosts' API servers."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID


class CertificateAuthority:
    def __init__(self, stem: Path, *, key_identifiers: bool = True, address: str | None = None) -> None:
        """With `address`, a server there can present the authority's own certificate."""
        self._key_identifiers = key_identifiers
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, stem.name)])
        signing = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        extensions = [x509.BasicConstraints(ca=True, path_length=None), signing]
        extensions += [x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])] if address else []
        self.cert, self.key = self._write(stem, self._name, self._key, extensions)

    def issue_certificate(
        self, stem: Path, common_name: str | None, *addresses: str, group: str = "lab"
    ) -> tuple[Path, Path]:
        """Write `stem`.crt and `stem`.key, valid for both server and client authentication."""
        names = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group)]
        names += [x509.NameAttribute(NameOID.COMMON_NAME, common_name)] if common_name else []
        # A connection to any loopback address comes from 127.0.0.1, and etcd checks a peer's source address.
        hosts = [x509.IPAddress(ipaddress.ip_address(address)) for address in {*addresses, "127.0.0.1"}]
        usages = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        key = ec.generate_private_key(ec.SECP256R1())
        return self._write(stem, x509.Name(names), key, [x509.SubjectAlternativeName(hosts), usages])

    def _write(self, stem, subject, key, extensions):
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - timedelta(1), now + timedelta(30)
        )
        identifiers = [
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]
        for extension in (*extensions, *(identifiers if self._key_identifiers else ())):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints | x509.KeyUsage))
        stem.parent.mkdir(parents=True, exist_ok=True)
        cert_path, key_path = Path(f"{stem}.crt"), Path(f"{stem}.key")
        pem = serialization.Encoding.PEM
        cert_path.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(pem))
        unencrypted = (serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
        key_path.write_bytes(key.private_bytes(pem, *unencrypted))
        return cert_path, key_path
