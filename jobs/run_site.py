"""Run a site's set-up from a TOML file such as site.toml."""

import sys

from planktonray.cli import main

main(["site", *sys.argv[1:]])
