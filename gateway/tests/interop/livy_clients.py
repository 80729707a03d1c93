"""Scenarios for real Livy clients, run by `tests/gateway/livy/clients.rs` against a ceiling of 8.

Usage: livy_clients.py FUNCTION GATEWAY_URL
"""

import os
import sys
import tempfile
import unittest

SIZE = {"driver_cores": 1, "executor_cores": 2, "num_executors": 2}
checks = unittest.TestCase()


def run_livy_batch(url):
    from livy import LivyBatch, SessionState

    checks.assertEqual(LivyBatch.create(url, "job.py", **SIZE).wait(), SessionState.SUCCESS)


def run_livy_sessions(url):
    from livy import LivySession

    with LivySession.create(url, **SIZE) as session:
        checks.assertEqual(session.run("1 + 1").text, "2")
        with checks.assertRaisesRegex(OSError, "430"):
            LivySession.create(url, **SIZE)


def run_sparkmagic_sessions(url):
    from hdijupyterutils.ipythondisplay import IpythonDisplay
    from sparkmagic.livyclientlib.command import Command
    from sparkmagic.livyclientlib.endpoint import Endpoint
    from sparkmagic.livyclientlib.exceptions import HttpClientException
    from sparkmagic.livyclientlib.sparkcontroller import SparkController

    controller, endpoint = SparkController(IpythonDisplay()), Endpoint(url, None)
    properties = {"kind": "pyspark", "driverCores": 1, "executorCores": 2, "numExecutors": 2}
    controller.add_session("first", endpoint, False, dict(properties))
    checks.assertEqual(controller.run_command(Command("1 + 1"), "first")[:2], (True, "2"))
    with checks.assertRaisesRegex(HttpClientException, "430"):
        controller.add_session("second", endpoint, False, dict(properties))
    controller.cleanup()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        # sparkmagic writes its logs below the home directory.
        os.environ["HOME"] = home
        globals()[sys.argv[1]](sys.argv[2])
