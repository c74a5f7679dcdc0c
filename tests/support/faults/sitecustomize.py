"""Loaded by every process of the test cluster. A marker file beside a `.roi` file makes its reader misbehave."""

import os
import sys
import time


def _on_open(event, arguments):
    if event != "open" or not isinstance(path := arguments[0], str) or not path.endswith(".roi"):
        return
    if os.path.exists(f"{path}.crash"):
        os._exit(1)
    if os.path.exists(f"{path}.pause"):
        with open(f"{path}.reader", "w") as file:
            file.write(str(os.getpid()))
        while os.path.exists(f"{path}.pause"):
            time.sleep(0.05)


sys.addaudithook(_on_open)
