"""From a user's script to a verdict on each of its lines.

1. `capture/` runs the script, and records its calls of the operators that poolfuzz knows.

2. `groups` finds the calls that are connected, and `wiring` writes such a group as a case. `pieces`
cuts the whole recording into pieces: cases, each with the calls that it stands for.

3. `verdicts` judges the pieces on one backend. It runs them through `trials`, and batches small
ones with `packing`. For a failure, `stand_ins` replaces the script's private values, `causes` finds
the cause, and `advice` looks among the `spellings` for a workaround.

4. `checking` does that for each backend, and decides the exit status. Most of a network's layers
are `left_to_models`. Whatever went untested on the way is one of the `gaps`.
"""
