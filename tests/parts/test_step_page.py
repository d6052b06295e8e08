"""The supervisor reads a worker's page while the worker writes it."""

import os
import subprocess
import sys

from supervisor._child.workers.fused.step_page import NUMBER, StepPage, create_step_file

WRITER = """
import itertools, sys
from supervisor._child.workers.fused.step_page import NUMBER, StepPage

page, items = StepPage.of_file(int(sys.argv[1]), 1), [bytes([n]) * n * 10_000 for n in range(1, 8)]
for number, item in enumerate(itertools.cycle(items)):
    page.keep(item)
    page.words[NUMBER] = number
"""


def is_whole_or_missing(kept):
    return not kept or kept == kept[:1] * kept[0] * 10_000


def test_an_item_is_never_read_half_written():
    page = StepPage.of_file(fd := create_step_file(1), 1)
    with subprocess.Popen([sys.executable, "-c", WRITER, str(fd)], pass_fds=[fd]) as writer:
        os.close(fd)
        try:
            while page.words[NUMBER] < 100_000:
                assert writer.poll() is None
                assert is_whole_or_missing(page.of_one_moment().kept)
        finally:
            writer.kill()
    assert is_whole_or_missing(page.kept)
