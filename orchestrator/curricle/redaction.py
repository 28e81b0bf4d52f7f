"""Takes passwords and tokens out of text that is stored or shown."""

import re

SECRET = re.compile(r"pass|pwd|token|key|secret|sig|auth|credential", re.IGNORECASE)
"""Matches the name of an option or setting that may hold a credential."""
ODBC = re.compile(r"(pwd|password)(=|%3d)", re.IGNORECASE)
URI = re.compile(r"(?<![a-z0-9+.-])([a-z0-9+.-]+:/+)(\S+)", re.IGNORECASE)
TRACKING_URI = re.compile(r"(https?|sqlite|postgresql|mysql|mssql|databricks)([\w+-]*://\S*|[^\s@]*)$")
"""Matches the forms of `tracking.uri` that MLflow takes."""
BEFORE_OPTIONS = re.compile(r"(?:[^?]*@)?[^/?@:]*(?::\d*)?/[^?@]*(?=\?[\w.-]+=)")
"""A URI's login, host and path, if options follow them. An @ in an option does not end the login."""


def split_login(address: str) -> tuple[str, str, str]:
    """Returns the user, the password and the rest of what follows a URI's scheme.

    The user may hold an @ and the password anything, encoded or not, so the login runs to the last @.
    """
    before = BEFORE_OPTIONS.match(address)
    login = (before[0] if before else address).rpartition("@")[0]
    user, _, password = login.partition(":")
    if "/" in user:  # that @ is in the path
        login = user.partition("/")[0].rpartition("@")[0]
        user, password = login, ""
    return user, password, address[len(login) + 1 :] if login else address


def redact(text: str) -> str:
    """Returns `text` without hub tokens and the credentials of URIs.

    A database keeps its user and options, and still opens.
    """
    return URI.sub(_without_credentials, re.sub(r"\bhf_[A-Za-z0-9]{30,}", "hf_...", text))


def _without_credentials(uri: re.Match[str]) -> str:
    user, _, rest = split_login(uri[2])
    place, _, query = rest.partition("?")
    place = URI.sub(_without_credentials, re.sub(r";(password|pwd)=[^;]*", "", place, flags=re.IGNORECASE))
    if "http" in uri[1].lower():  # there a token may stand as the user, or in any option
        return uri[1] + place
    # ODBC has its whole login in one option.
    options = [
        o for o in query.split("&") if "=" in o and not SECRET.search(o.partition("=")[0]) and not ODBC.search(o)
    ]
    return uri[1] + (f"{user}@" if user else "") + place + (f"?{'&'.join(options)}" if options else "")


def redact_message(message: str) -> str:
    """Returns an error in a sweep's text, which may quote a URI too malformed for `redact`, or a piece of one."""
    if re.match(r"tracking\S*: .*To mean a plain", message):
        return (
            "tracking.uri: its ${...} cannot be resolved. Set the variable that it names, or write a plain ${ as \\${"
        )
    return redact(re.sub(r"(://[^\s/:]*):(?!\d+[/\s]).*@", r"\1@", message))
