"""The review pages."""

import os
from contextlib import AbstractContextManager

from planktonray import defaults
from planktonray.api import arguments
from planktonray.api.arguments import Locations
from planktonray.errors import require
from planktonray.outputs.templating import dashboard_address
from planktonray.pages.server import Serving, serving
from planktonray.records import Location
from planktonray.store.storage import Store


def review(
    store: Location,
    *,
    port: int = defaults.PORT,
    archives: Locations = (),
    dashboard: str | None = None,
    address: str | None = None,
) -> AbstractContextManager[str]:
    """Serve the pages on loopback during a `with` block, which is given their address. Port 0 is any free one."""
    token = os.environ.get("PLANKTONRAY_TOKEN")
    checks = {
        "A port lies between 0 and 65535.": 0 <= port < 2**16,
        "PLANKTONRAY_TOKEN needs 16 characters or more.": not token or len(token) >= 16,
    }
    require(checks)
    return serving(
        Store(store), Serving(port, token, arguments.locations(archives), dashboard_address(dashboard), address)
    )
