"""The page's JavaScript: its own modules, Vega for charts and DataTables for tables."""

import base64
from functools import cache
from importlib import metadata, resources
from pathlib import Path

import vl_convert


@cache
def modules() -> dict[str, str]:
    """Returns each module as a `data:` address, by the name under which the others import it."""
    web = resources.files("curricle_dashboards.report") / "web"
    sources = {file.name: file.read_bytes() for file in web.iterdir() if file.name.endswith(".js")}
    sources["vega"] = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;").encode()
    # Importing itables would load pandas, for sample data.
    tables = metadata.distribution("itables").locate_file("itables/html/dt_bundle.js")
    sources["datatables"] = Path(str(tables)).read_bytes()
    named = {name: source + f"\n//# sourceURL={name}".encode() for name, source in sorted(sources.items())}
    return {name: f"data:text/javascript;base64,{base64.b64encode(own).decode()}" for name, own in named.items()}
