"""Ed25519 keys. A key's id is the public key itself, in hex."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from seatrial import home
from seatrial.errors import BadInput, naming


def own() -> Ed25519PrivateKey:
    """The user's key, made on first use."""
    path = home.make(home.CONFIG) / "signing-key.pem"
    if not path.exists():
        _create(path)
    return private(path)


def _create(path: Path) -> None:
    key = Ed25519PrivateKey.generate()
    with naming(path), tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
        draft.write(
            key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
        )
        os.fsync(draft.fileno())
        with suppress(FileExistsError):  # Another trial got there first, and its key stands.
            os.link(draft.name, path)


def private(path: Path) -> Ed25519PrivateKey:
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = pem.load_pem_private_key(path.read_bytes(), password=None)
        if isinstance(key, Ed25519PrivateKey):
            return key
    raise BadInput(f"{path} is not an unencrypted Ed25519 private key in PEM form.")


def identify(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def trusted(given: str) -> str:
    """The id of a key given as an id or as a public key's PEM file."""
    with suppress(ValueError):
        return Ed25519PublicKey.from_public_bytes(bytes.fromhex(given)).public_bytes_raw().hex()
    with suppress(OSError, ValueError, UnsupportedAlgorithm):
        key = pem.load_pem_public_key(Path(given).read_bytes())
        if isinstance(key, Ed25519PublicKey):
            return key.public_bytes_raw().hex()
    raise BadInput(
        f'"{given}" is neither a key id of 64 hex digits nor an Ed25519 public key file.'
    )
