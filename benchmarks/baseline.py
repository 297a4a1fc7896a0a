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
from memory import memory  # type: ignore[import-not-found]

from poolfuzz.backends import registry, worker
from poolfuzz.backends.source.prelude import opening
from poolfuzz.backends.source.program import program
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.plans.build import plainest
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.search.search import space_for
from poolfuzz.oracles.checks import Observation, Output, judge
from poolfuzz.oracles.expectation import Oracle
from poolfuzz.strategies.programs import Space, programs
from poolfuzz.strategies.values import patterns, values


class Baseline:
    def __init__(self, name: str, preload: str | None) -> None:
        self.backend = registry.backend(name)
        os.environ.update(self.backend.environment("cpu"), OMP_NUM_THREADS="1")
        imports, setup = opening(self.backend, "cpu")
        self.names = worker.import_framework({"imports": imports})
        worker.get_ahead(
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
        """Hypothesis reads the source for constants during its first examples."""

        @settings(max_examples=30, database=None, suppress_health_check=list(HealthCheck))
        @given(programs(space_for(self.backend, Space())))
        def draw(case: Case) -> None:
            pass

        draw()

    def _observe(self, plan: Plan, storages: list[Any]) -> Observation:
        made, names = program(self.backend, plan), dict(self.names)
        arrays = [p.array(s).reshape(p.shape) for p, s in made.paired(storages)]
        self.programs.add(text := hash(made.source + str(made.parameters)))
        self.inputs.add(hash((text, *(array.tobytes() for array in arrays))))
        started = time.perf_counter()
        try:
            exec(made.source, names)
            tensors = [self.arrays.upload(a, p.dtype) for p, a in zip(made.parameters, arrays)]
            results = names["run"](*tensors)
            outputs = []
            for result in results if isinstance(results, tuple | list) else [results]:
                shape, dtype, device, strides, offset = self.arrays.describe(result)
                strides = strides if self.backend.layouts == "strides" else None
                outputs.append(
                    Output(shape, dtype, self.arrays.download(result), device, strides, offset)
                )
            after = self.arrays.download(tensors[0])
            kept = (
                plan.trace.writes
                or after is None
                or np.array_equal(after, arrays[0], equal_nan=True)
            )
            return Observation(outputs, None, None if kept else 0)
        except Exception as error:
            return Observation(error=str(error))
        finally:
            self.framework_seconds += time.perf_counter() - started

    def check(self, case: Case, pattern: int, values_seed: int) -> Case | None:
        """The case with its values, if it fails."""
        plan = Plan(self.backend.adapt(case))
        # In one process, the first unchecked operand that corrupts memory would end the test.
        is_risky = plan.constants and (
            plan.trace.invalid
            or not all(t.layout.is_plain for t in plan.tensors[1:] if t.dtype == "int64")
        )
        if self.backend.cannot_run(plan) or (
            is_risky and "max_pool2d_with" not in case.steps[0].op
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

    def search(self, number: int, limit: float, is_enough: Callable[[Case, float], bool]) -> None:
        """`is_enough` hears of each failure, off the clock."""
        context, is_done = multiprocessing.get_context("fork"), False
        while not is_done:
            ours, theirs = context.Pipe()
            child = context.Process(target=self._test, args=[number, theirs], daemon=True)
            child.start()
            theirs.close()
            before = self.seconds
            with suppress(EOFError, OSError):
                while not is_done:
                    programs, inputs, self.seconds, self.framework_seconds, failed = ours.recv()
                    self.programs |= programs
                    self.inputs |= inputs
                    is_done = self.seconds > limit or (failed and is_enough(failed, self.seconds))
                    ours.send(None)
            self.peak_bytes = max(self.peak_bytes, memory(psutil.Process()))
            child.kill()
            if self.seconds == before:
                raise SystemExit("the baseline dies at once")
            number += 1000

    def _test(self, number: int, channel: Connection) -> None:
        self.preloaded = self.preload and runpy.run_path(self.preload)
        exec(self.setup, self.names)
        kind = worker.JaxArrays if self.backend.traits.framework == "jax" else worker.TorchArrays
        self.arrays = kind(self.names["device"])
        self.check(plainest("square"), 0, 0)  # poolfuzz's clock also starts after a plain case
        started = 0.0

        @seed(number)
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
