"""Running one pass of a pipeline."""

from typing import NamedTuple

import pytest

from supervisor import Pipeline, Report
from tests.processes import descendants


class Failed(NamedTuple):
    error: BaseException
    results: list
    report: Report

    @property
    def cause(self):
        return self.report.root_cause

    @property
    def text(self):
        return "\n".join([str(self.error), *getattr(self.error, "__notes__", ())])


async def collect(pipeline, source):
    return [result async for result in pipeline.stream(source)]


async def run(source, *stages, **options):
    async with Pipeline(*stages, **options) as pipeline:
        results = await collect(pipeline, source)
    assert pipeline.report.outcome == "completed"
    return results


async def run_failing(expected, source, *stages, **options):
    pipeline, results = Pipeline(*stages, **options), []
    with pytest.raises(expected) as caught:  # noqa: PT012
        async with pipeline:
            async for result in pipeline.stream(source):
                results.append(result)
    assert not descendants()
    assert pipeline.report.outcome == "failed"
    return Failed(caught.value, results, pipeline.report)
