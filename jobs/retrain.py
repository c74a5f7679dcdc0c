"""Retrain on all years so far and evaluate across years. Takes the arguments of `planktonray retrain`."""

import sys

from planktonray.cli import main

main(["retrain", *sys.argv[1:]])
