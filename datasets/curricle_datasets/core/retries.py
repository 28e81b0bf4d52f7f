"""Recognises the errors of the hub and of S3 that pass by themselves, and tries again after them."""

import errno
import re
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from curricle_datasets.core.errors import InputError

T = TypeVar("T")

PAUSES = (0.5, 2.0)
"""Seconds before each further try."""
RETRY_TIMEOUT_SECONDS = 30.0
"""Seconds after which no further try begins, since the hub's client has then made several of its own."""
NETWORK = re.compile(
    r"ConnectionError|TimeoutError|TransportError|HTTPClientError|IncompleteRead|ChunkedEncodingError"
    r"|ClientPayloadError|XetDownloadError"
)
"""The names of network errors. They go by name, since the classes are several HTTP clients', some of them optional."""
BUSY = (errno.EBUSY, errno.ETIMEDOUT, getattr(errno, "EREMOTEIO", errno.EBUSY))
"""The error numbers into which s3fs turns S3's 503, timeouts and 500."""


class PassingError(InputError):
    """The hub kept failing in a way that a later try may cure."""


def causes(error: BaseException) -> Iterator[BaseException]:
    """Yields an error and all that led to it, nearest first. `datasets` hides the real one with `from None`."""
    found = [error]
    for known in found:
        yield known
        found += [other for other in (known.__cause__, known.__context__) if other and other not in found]


def http_status(error: BaseException) -> int | None:
    """Returns the status of the answer that an HTTP client's or botocore's error holds."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(response, "status_code", None)


def is_passing(error: BaseException) -> bool:
    """Returns whether an error comes of a lost connection, a timeout, a rate limit or a server's fault."""
    for cause in causes(error):
        kinds = " ".join(kind.__name__ for kind in type(cause).__mro__)
        if isinstance(cause, InputError):
            return isinstance(cause, PassingError)
        if "OfflineModeIsEnabled" in f"{kinds} {cause}":
            return False
        if (status := http_status(cause)) and status >= 400:
            return status in (408, 429) or status >= 500
        if NETWORK.search(kinds) or (isinstance(cause, OSError) and cause.errno in BUSY):
            return True
    return False


def retrying(call: Callable[[], T]) -> T:
    """Returns what `call` returns, calling it again after a passing error. Raises its last error."""
    began = time.monotonic()
    for pause in PAUSES:
        try:
            return call()
        except Exception as error:
            if not is_passing(error) or time.monotonic() - began > RETRY_TIMEOUT_SECONDS:
                raise
        time.sleep(pause)
    return call()
