"""What identifies a stored policy."""

import hashlib
from collections.abc import Mapping
from typing import Any


def policy_digest(kind: str, params: Mapping[str, Any]) -> str:
    """A hash of the numbers and not of a file, so that saving them again changes nothing."""
    digest = hashlib.sha256(kind.encode())
    for name, array in sorted(params.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()
