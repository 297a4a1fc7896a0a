"""Distinct causes with and without branch feedback: two campaigns at once, on one seed."""

import argparse
import json
import multiprocessing
import os
import tempfile
from pathlib import Path

from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search import feedback
from poolfuzz.fuzz.search.campaign import Campaign, Options


class Silent:
    def announce(self, finding: Finding) -> None:
        pass

    def update(self, campaign: Campaign) -> None:
        pass


def measure(given: argparse.Namespace, has_feedback: bool) -> None:
    feedback.VARIED_SHARE *= has_feedback  # lanes are forked, and inherit it
    with tempfile.TemporaryDirectory() as store:
        # Or the one that is behind would find its kernels compiled by the other.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{store}/kernels"
        times = {"seconds": given.time, "minimize_seconds": given.minimize_time}
        options = Options((Target(given.backend),), Path(store), given.seed, jobs=1, **times)
        campaign = Campaign(options, Silent())
        campaign.execute()
    tally, causes = campaign.run.backends[given.backend], campaign.ledger.causes()
    result = {
        "feedback": has_feedback,
        "causes": len(causes),
        "pending": sum(not each.minimized for each in campaign.ledger.findings.values()),
        "programs": tally.programs,
        "lines": tally.lines and [tally.lines.reached, tally.lines.total],
        "framework_cpu_seconds": round(tally.framework_cpu_seconds),
        "harness_errors": tally.harness_errors,
        "problems": campaign.run.problems,
        "titles": sorted(cause.title for cause in causes),
    }
    print(json.dumps(result), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--time", type=float, default=300)
    parser.add_argument("--minimize-time", type=float, default=90)
    given, context = parser.parse_args(), multiprocessing.get_context("fork")
    pair = [context.Process(target=measure, args=(given, has)) for has in (True, False)]
    for process in pair:
        process.start()
    for process in pair:
        process.join()


if __name__ == "__main__":
    main()
