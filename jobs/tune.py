"""Fine-tune the backbone. Takes the arguments of `planktonray tune`."""

import sys

from planktonray.cli import main

main(["tune", *sys.argv[1:]])
