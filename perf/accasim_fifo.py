"""Replays an SWF log under AccaSim 1.1.3's FIFO scheduler, and prints the mean wait as JSON.

Usage: python accasim_fifo.py LOG.swf CORES

AccaSim gets its fastest configuration: one node that holds all the cores, and no output files.
"""

import collections
import collections.abc
import json
import statistics
import sys
import tempfile
from pathlib import Path

# AccaSim imports this name, which Python 3.10 removed.
collections.Mapping = collections.abc.Mapping

from accasim.base.allocator_class import FirstFit
from accasim.base.scheduler_class import FirstInFirstOut
from accasim.base.simulator_class import Simulator


def simulate_mean_wait(log: str, cores: int, output_directory: Path) -> float:
    system = output_directory / "system.json"
    node = {"core": cores, "mem": 10**12}
    system.write_text(json.dumps({"groups": {"all": node}, "resources": {"all": 1}}))
    simulator = Simulator(
        log,
        str(system),
        FirstInFirstOut(FirstFit()),
        scheduling_output=False,
        statistics_output=False,
        show_statistics=False,
        RESULTS_FOLDER_PATH=str(output_directory),
        LOG_LEVEL="ERROR",
    )
    simulator.start_simulation()
    return statistics.fmean(simulator.mapper.wtimes)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp_directory:
        wait = simulate_mean_wait(sys.argv[1], int(sys.argv[2]), Path(temp_directory))
    print(json.dumps({"wait_mean_s": wait}))
