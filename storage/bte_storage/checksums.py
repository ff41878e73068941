"""The checksum that a JSON document carries of its other fields."""

import hashlib
import json


def of_fields(fields: dict[str, object]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
