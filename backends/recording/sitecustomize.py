"""Starts the recorder in each Python process of the script's.

Python imports a module of this name as it starts, and finds this one through PYTHONPATH.
"""

import importlib
import os
import sys

if __name__ == "sitecustomize":
    process = importlib.import_module("poolfuzz_recording.process")

    # The script gets its own search path, and the sitecustomize that this one has hidden.
    sys.path.remove(os.path.dirname(__file__))
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError:
        sys.modules[__name__] = this
    finally:
        process.start()
