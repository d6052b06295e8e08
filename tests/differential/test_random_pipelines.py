"""Random pipelines give what a serial loop gives. `python -m tests.differential N [SEED]` runs more of them."""

import inspect
from dataclasses import fields

import pytest
from hypothesis import HealthCheck, Phase, given, settings

from supervisor import Pipeline, Stage
from tests.differential.agreement import check, open_what_stays_open
from tests.differential.behaviour import FAULTS
from tests.differential.drawing import EXEMPT, PIPELINE_OPTIONS, STAGE_FAULTS, STAGE_OPTIONS, cases
from tests.differential.jobs_in_files import check_as_job


@pytest.fixture(scope="module", autouse=True)
def _what_stays_open():
    open_what_stays_open()


@pytest.mark.early
@settings(
    max_examples=settings().max_examples * 3 // 4,
    phases=[Phase.generate],  # a seed cannot be shrunk
    suppress_health_check=[HealthCheck.too_slow],
)
@given(cases())
def test_a_random_pipeline_agrees_with_the_model(case):
    check(case)


@pytest.mark.early
@pytest.mark.parametrize("in_parts", [True, False])
@settings(
    max_examples=settings().max_examples // 4, phases=[Phase.generate], suppress_health_check=[HealthCheck.too_slow]
)
@given(cases())
def test_a_random_job_over_files_agrees_with_the_model(in_parts, case):
    check_as_job(case, in_parts=in_parts)


def test_every_option_is_drawn_or_exempt():
    of_stage = {each.name for each in fields(Stage)}
    of_pipeline = inspect.signature(Pipeline).parameters.keys() - {"stages"}
    assert of_stage - EXEMPT.keys() == STAGE_OPTIONS.keys()
    assert of_pipeline - EXEMPT.keys() == PIPELINE_OPTIONS.keys()
    assert EXEMPT.keys() <= of_stage | of_pipeline


def test_every_fault_is_drawn():
    assert set(STAGE_FAULTS) == FAULTS.keys()
