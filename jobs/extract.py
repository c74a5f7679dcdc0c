"""Extract an archive. Takes the arguments of `planktonray extract`."""

import sys

from planktonray.cli import main

main(["extract", *sys.argv[1:]])
