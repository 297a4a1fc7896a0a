"""Python runs this as it starts, in each process of the suite. See warm_workers.py."""

import os
import sys

if os.environ.get("WARM_WORKERS") and sys.argv[0].endswith("/backends/worker.py"):
    import warm_workers

    warm_workers.hand_over()
