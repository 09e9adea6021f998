"""The manifest: an in-toto statement of every file's digest, in a DSSE envelope."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from msgspec import Struct, field

from seatrial import durable
from seatrial.errors import BadInput
from seatrial.evidence import keys

MANIFEST = "manifest.dsse.json"
_PAYLOAD_TYPE = "application/vnd.in-toto+json"


class _Subject(Struct):
    name: str
    digest: dict[str, str]


class _Statement(Struct, rename="camel"):
    subject: list[_Subject]
    predicate: dict[str, object]
    type: str = field(default="https://in-toto.io/Statement/v1", name="_type")
    predicate_type: str = "urn:seatrial:trial:v1"


class _Signature(Struct):
    keyid: str
    sig: bytes


class _Envelope(Struct, rename="camel"):
    payload_type: str
    payload: bytes
    signatures: list[_Signature]

    def signed_bytes(self) -> bytes:
        """DSSE's pre-authentication encoding."""
        kind = self.payload_type.encode()
        return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(self.payload), self.payload)

    def encode(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"


@dataclass(frozen=True)
class Seal:
    signers: list[str]
    files: int
    faults: list[str]
    predicate: dict[str, object] | None = None


def seal(folder: Path, key: Ed25519PrivateKey, predicate: dict[str, object]) -> None:
    subjects = [_Subject(name, _digest(folder / name)) for name in _files(folder)]
    payload = msgspec.json.encode(_Statement(subjects, predicate))
    _sign(folder / MANIFEST, _Envelope(_PAYLOAD_TYPE, payload, []), key)


def countersign(path: Path, key: Ed25519PrivateKey) -> None:
    _sign(path, msgspec.json.decode(path.read_bytes(), type=_Envelope), key)


def beside(plan: Path) -> Path:
    return plan.with_name(f"{plan.name}.dsse.json")


def sign_plan(path: Path, plan: bytes, key: Ed25519PrivateKey) -> None:
    """Adds to the signatures in `path`, which must be of the same plan."""
    if path.exists():
        plan_signers(path, plan)
        countersign(path, key)
    else:
        _sign(path, _Envelope(_PAYLOAD_TYPE, msgspec.json.encode(_about_plan(plan)), []), key)


def plan_signers(path: Path, plan: bytes) -> list[str]:
    try:
        signers, statement = _open(path.read_bytes())
    except (ValueError, msgspec.DecodeError, InvalidSignature):
        raise BadInput(f"{path} has been changed: its signature does not hold.") from None
    if statement != _about_plan(plan):
        raise BadInput(f"The plan has changed since it was signed. Delete {path}, and sign again.")
    return signers


def _about_plan(plan: bytes) -> _Statement:
    subject = _Subject("plan.json", {"sha256": hashlib.sha256(plan).hexdigest()})
    return _Statement([subject], {}, predicate_type="urn:seatrial:plan:v1")


def _sign(path: Path, envelope: _Envelope, key: Ed25519PrivateKey) -> None:
    signer = keys.identify(key)
    if all(signature.keyid != signer for signature in envelope.signatures):
        envelope.signatures.append(_Signature(signer, key.sign(envelope.signed_bytes())))
    durable.replace(path, envelope.encode())


def check(folder: Path) -> Seal:
    """Every way in which the folder differs from what was signed, each naming its file."""
    if not (folder / MANIFEST).is_file():
        return Seal([], 0, [f"{MANIFEST} is missing: the trial did not finish, or it was removed."])
    try:
        signers, statement = _open((folder / MANIFEST).read_bytes())
    except (ValueError, msgspec.DecodeError, InvalidSignature):
        return Seal([], 0, [f"{MANIFEST} has been changed: its signature does not hold."])
    signed = {subject.name: subject.digest for subject in statement.subject}
    present = set(_files(folder))
    faults = [f"{name} is missing." for name in signed if name not in present]
    for name in sorted(present):
        path = folder / name
        if name not in signed:
            faults.append(f"{name} was added after signing.")
        elif path.is_symlink() or not path.is_file() or _digest(path) != signed[name]:
            faults.append(f"{name} has been changed.")
    return Seal(signers, len(signed), faults, statement.predicate)


def _open(raw: bytes) -> tuple[list[str], _Statement]:
    envelope = msgspec.json.decode(raw, type=_Envelope)
    # Signatures cover the payload alone. One spelling for the rest covers every other byte.
    if (
        envelope.encode() != raw
        or envelope.payload_type != _PAYLOAD_TYPE
        or not envelope.signatures
    ):
        raise InvalidSignature
    for signature in envelope.signatures:
        public = bytes.fromhex(signature.keyid)
        if public.hex() != signature.keyid:
            raise InvalidSignature
        Ed25519PublicKey.from_public_bytes(public).verify(signature.sig, envelope.signed_bytes())
    signers = [signature.keyid for signature in envelope.signatures]
    return signers, msgspec.json.decode(envelope.payload, type=_Statement)


def _files(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted({path.relative_to(folder).as_posix() for path in paths} - {MANIFEST})


def _digest(path: Path) -> dict[str, str]:
    with path.open("rb") as file:
        return {"sha256": hashlib.file_digest(file, "sha256").hexdigest()}
