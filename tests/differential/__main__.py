"""`python -m tests.differential N [SEED]` runs N random pipelines against the serial model."""

import argparse
import io
import random
import signal
import sys
import time
import traceback
from collections import Counter
from contextlib import redirect_stderr
from functools import partial

import uvloop
from hypothesis import HealthCheck, Phase, given, seed, settings

from supervisor._wire import linux
from tests.differential.agreement import check, open_what_stays_open
from tests.differential.drawing import cases
from tests.differential.jobs_in_files import check_as_job
from tests.processes import PATIENCE

CHECKS = {"stream": check, "parts": partial(check_as_job, in_parts=True), "rows": partial(check_as_job, in_parts=False)}


class Stuck(BaseException):
    """No Exception, which would pass for the pipeline's own."""


def give_up(*_):
    raise Stuck


def agrees(case, check, tally):
    signal.alarm(4 * PATIENCE)
    try:
        with redirect_stderr(io.StringIO()) as log:
            tally.update(check(case))
    except (Exception, Stuck):
        print(f"DISAGREED: {case}", traceback.format_exc(), log.getvalue()[-3000:], sep="\n", flush=True)
        return False
    finally:
        signal.alarm(0)
    return True


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.differential")
    parser.add_argument("examples", type=int)
    parser.add_argument("seed", type=int, nargs="?", default=random.randrange(2**32))
    parser.add_argument("--form", choices=CHECKS, default="stream")
    arguments = parser.parse_args()
    print(f"seed {arguments.seed}", flush=True)
    linux.adopt_orphans()
    uvloop.new_event_loop().close()  # libuv keeps a pipe from its first loop on
    open_what_stays_open()
    signal.signal(signal.SIGALRM, give_up)
    verdicts, tally, began = [], Counter(), time.monotonic()

    @seed(arguments.seed)
    @settings(
        max_examples=arguments.examples,
        phases=[Phase.generate],
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(cases())
    def run(case):
        verdicts.append(agrees(case, CHECKS[arguments.form], tally))
        if len(verdicts) % 500 == 0:
            print(f"{sum(verdicts)} of {len(verdicts)} so far", flush=True)

    run()
    print(f"{len(verdicts)} ran, {sum(verdicts)} agreed, in {time.monotonic() - began:.0f} s: {dict(tally)}")
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())
