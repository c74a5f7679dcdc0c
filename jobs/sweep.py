"""Compare settings on the validation images. Takes the arguments of `planktonray sweep`."""

import sys

from planktonray.cli import main

main(["sweep", *sys.argv[1:]])
