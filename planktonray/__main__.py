from planktonray.cli import main

main()
