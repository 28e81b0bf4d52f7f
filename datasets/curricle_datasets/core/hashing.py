"""Names and seeds that are the same on every machine. Trial ids depend on these never changing."""

import hashlib
import json


def digest(*parts: object) -> str:
    """Returns a hash of any JSON values, as sixteen hex digits."""
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def derive_seed(*parts: object) -> int:
    """Returns a 63-bit seed from any JSON values. It is hashed, because neighbouring seeds can yield overlapping
    streams.
    """
    return int(digest(*parts), 16) >> 1
