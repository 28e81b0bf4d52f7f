"""The error for a request that the results cannot meet."""


class RequestError(ValueError):
    """A request that the results cannot meet. The message is complete, so it is shown without a traceback."""
