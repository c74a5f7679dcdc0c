"""The logger that every message goes to."""

import logging

log = logging.getLogger("planktonray")
