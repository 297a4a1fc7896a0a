"""The parts that a `Runner` is made of. Code outside `runtime` uses the runner itself."""
