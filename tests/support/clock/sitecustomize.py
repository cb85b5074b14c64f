"""Shift this Python process's wall clock by the seconds in the file that TEST_CLOCK_FILE names.

Python imports this at its start when the folder is on PYTHONPATH. The system's clock is never touched.
"""

import datetime
import os
import time

_real_time_ns = time.time_ns


def _time_ns():
    with open(os.environ["TEST_CLOCK_FILE"]) as file:
        return _real_time_ns() + int(file.read()) * 10**9


class _ShiftedDatetime(datetime.datetime):
    @classmethod
    def now(cls, tz=None):
        return cls.fromtimestamp(time.time(), tz)


if "TEST_CLOCK_FILE" in os.environ:
    time.time_ns, time.time = _time_ns, lambda: _time_ns() / 10**9
    datetime.datetime = _ShiftedDatetime
