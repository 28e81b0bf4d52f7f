"""Names and seeds that are the same on every machine. Trial ids depend on these never changing."""

import hashlib
import json


def digest(*parts: object) -> str:
    """Sixteen hex digits that name any JSON values."""
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def derive_seed(*parts: object) -> int:
    """A 63-bit seed. Hashed, because libraries give overlapping streams for neighbouring seeds."""
    return int(digest(*parts), 16) >> 1
