"""The page's data, in named blocks that it unpacks only when a view needs them."""

import base64
import gzip
import json
from typing import Any


def pack(data: Any) -> str:
    """Returns data as gzipped JSON in base 64, in which no text can be taken for markup.

    A number that is not finite becomes null, since JSON has no way to write it.
    """
    text = json.dumps(data, separators=(",", ":"), ensure_ascii=False)
    if "NaN" in text or "Infinity" in text:
        text = json.dumps(json.loads(text, parse_constant=lambda _: None), ensure_ascii=False)
    return base64.b64encode(gzip.compress(text.encode(errors="replace"), 4, mtime=0)).decode()
