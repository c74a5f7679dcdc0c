"""Extract what is new, score it and raise alerts. Takes the arguments of `planktonray run`."""

import sys

from planktonray.cli import main

main(["run", *sys.argv[1:]])
