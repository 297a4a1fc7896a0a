"""What poolfuzz is measured against: a plain in-process `@given` test, one input for each case.

It uses the project's own strategies, reference and checks, and searches on past failures. If the
framework kills it, it starts again with another seed. Only the time inside the test is counted.
"""

import gc
import multiprocessing
import os
import runpy
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import psutil
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from poolfuzz.backends import registry, worker
from poolfuzz.backends.source.prelude import opening
from poolfuzz.backends.source.program import program
from poolfuzz.benchmarks.memory import memory
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.plans.build import plainest
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.search.search import space_for
from poolfuzz.oracles.checks import Observation, Output, judge
from poolfuzz.oracles.expectation import Oracle
from poolfuzz.strategies.programs import programs
from poolfuzz.strategies.space import Space
from poolfuzz.strategies.values import patterns, values


class Baseline:
    """The plain test on one backend, with the totals of its search.

    `programs` and `inputs` hold hashes, so that a repeated program or input counts once.
    """

    def __init__(self, name: str, preload: str | None) -> None:
        self.backend = registry.backend(name)
        os.environ.update(self.backend.environment("cpu"), OMP_NUM_THREADS="1")
        imports, setup = opening(self.backend, "cpu")
        self.names = worker.import_framework({"imports": imports})  # the globals of programs
        worker.prepare_for_forks(
            {"preimports": self.backend.tuning.preimports, "head_start": ""}, self.names
        )
        self._warm_up()
        gc.freeze()
        self.setup, self.preload = setup, preload
        self.programs: set[int] = set()
        self.inputs: set[int] = set()
        self.seconds = self.framework_seconds = 0.0
        self.peak_bytes = 0

    def _warm_up(self) -> None:
        """Draws a few examples off the clock, since Hypothesis first reads all source code."""

        @settings(max_examples=30, database=None, suppress_health_check=list(HealthCheck))
        @given(programs(space_for(self.backend, Space())))
        def draw(case: Case) -> None:
            pass

        draw()

    def _observe(self, plan: Plan, storages: list[Any]) -> Observation:
        """Runs the plan on these values in this process, as a worker would."""
        written = program(self.backend, plan)
        names = dict(self.names)
        arrays = [p.array(storage).reshape(p.shape) for p, storage in written.paired(storages)]
        program_hash = hash(written.source + str(written.parameters))
        self.programs.add(program_hash)
        self.inputs.add(hash((program_hash, *(array.tobytes() for array in arrays))))
        started = time.perf_counter()
        try:
            exec(written.source, names)
            tensors = [self.arrays.upload(a, p.dtype) for p, a in zip(written.parameters, arrays)]
            results = names["run"](*tensors)
            outputs = []
            for result in results if isinstance(results, tuple | list) else [results]:
                shape, dtype, device, strides, offset = self.arrays.describe(result)
                strides = strides if self.backend.layouts == "strides" else None
                outputs.append(
                    Output(shape, dtype, self.arrays.download(result), device, strides, offset)
                )
            after = self.arrays.download(tensors[0])
            if plan.trace.writes or after is None:
                return Observation(outputs)
            is_intact = np.array_equal(after, arrays[0], equal_nan=True)
            return Observation(outputs, None, None if is_intact else 0)
        except Exception as error:
            return Observation(error=str(error))
        finally:
            self.framework_seconds += time.perf_counter() - started

    def check(self, case: Case, pattern: int, values_seed: int) -> Case | None:
        """Runs the case on one input. Returns it with those values if it fails, or else None."""
        plan = Plan(self.backend.adapt(case))
        # In one process, the first unchecked operand that corrupts memory would end the test.
        may_corrupt_worker = plan.constants and (
            plan.trace.invalid
            or not all(t.layout.is_plain for t in plan.tensors[1:] if t.dtype == "int64")
        )
        if self.backend.cannot_run(plan) or (
            may_corrupt_worker and "max_pool2d_with" not in case.steps[0].op
        ):
            return None
        names = patterns(DTYPES[case.input.dtype])
        drawn = values(plan, names[pattern % len(names)], np.random.default_rng(values_seed))
        oracle = Oracle(plan)
        expected = oracle.expect(drawn)
        if expected.searchable and judge(
            oracle, expected, self._observe(plan, expected.all_storages)
        ):
            return plan.case.with_values(drawn)
        return None

    def search(
        self, first_seed: int, limit: float, on_failure: Callable[[Case, float], bool]
    ) -> None:
        """Searches for `limit` seconds, or until `on_failure` returns True.

        `on_failure` gets each failing case and the seconds so far, and is off the clock. The test
        runs in a forked child, which is replaced if the framework kills it.
        """
        context = multiprocessing.get_context("fork")
        is_done = False
        test_seed = first_seed
        while not is_done:
            channel, child_end = context.Pipe()
            child = context.Process(target=self._test, args=[test_seed, child_end], daemon=True)
            child.start()
            child_end.close()
            before = self.seconds
            with suppress(EOFError, OSError):
                while not is_done:
                    programs, inputs, self.seconds, self.framework_seconds, failed = channel.recv()
                    self.programs |= programs
                    self.inputs |= inputs
                    is_done = self.seconds > limit or (failed and on_failure(failed, self.seconds))
                    channel.send(None)
            self.peak_bytes = max(self.peak_bytes, memory(psutil.Process()))
            child.kill()
            if self.seconds == before:
                raise SystemExit("the baseline dies at once")
            test_seed += 1000

    def _test(self, test_seed: int, channel: Connection) -> None:
        """Runs in the child. After each case it sends what is new, and waits for an answer."""
        # A plant lasts only as long as the globals of its file are referred to.
        self.preloaded = self.preload and runpy.run_path(self.preload)
        exec(self.setup, self.names)
        arrays = worker.JaxArrays if self.backend.traits.framework == "jax" else worker.TorchArrays
        self.arrays = arrays(self.names["device"])
        self.check(plainest("square"), 0, 0)  # poolfuzz's clock also starts after a plain case
        started = 0.0

        @seed(test_seed)
        @settings(
            max_examples=10**9,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(
            programs(space_for(self.backend, Space())), st.integers(0, 10), st.integers(0, 2**32)
        )
        def test(case: Case, pattern: int, values_seed: int) -> None:
            nonlocal started
            started = started or time.perf_counter()  # Hypothesis, too, has things to set up
            self.programs, self.inputs, failed = set(), set(), None
            with suppress(Undefined), np.errstate(all="ignore"):
                failed = self.check(case, pattern, values_seed)
            self.seconds += time.perf_counter() - started
            channel.send((self.programs, self.inputs, self.seconds, self.framework_seconds, failed))
            channel.recv()
            started = time.perf_counter()

        test()
