"""The checksum that a JSON document carries of its other fields."""

import hashlib
import json
from typing import Any


def of_fields(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
