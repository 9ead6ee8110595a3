"""The text of `tragus bench`."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from tragus.tools.bench.cases import BLOCK_S, Case, create_cases
from tragus.tools.bench.processes import measure_daemon_cost, measure_replay_load, measure_short_commands
from tragus.tools.bench.stages import measure_localizer_load, measure_stage_loads

_BLOCK_US = BLOCK_S * 1e6
_MAX_AMPLE_LOAD = 0.3
_MAX_TIGHT_LOAD = 0.8


def generate_report(model: str) -> Iterator[str]:
    """Yield each line as soon as it is measured."""
    stage_loads = measure_stage_loads(model)
    yield from _format_load_table("Localizer", stage_loads)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        paced_loads = {  # higher than the others, because the CPU's caches go cold while the daemon sleeps
            name: measure_daemon_cost(Case(model, is_silent, sample_rate=48_000), directory, is_paced=True).load
            for name, is_silent in (("in speech", False), ("in silence", True))
        }
        yield from _format_load_table("run, in real time at 48 kHz", paced_loads)
        loads = [*stage_loads.values(), *paced_loads.values()]

        yield f"{'':32}{'us per block':^30}{'MiB of run':^20}".rstrip()
        yield f"{'Option':32}{'Localizer':>10}{'replay':>10}{'run':>10}{'resident':>10}{'private':>10}"
        daemon_costs = []
        for name, case in create_cases(model, directory).items():
            cost = measure_daemon_cost(case, directory)
            row_loads = [measure_localizer_load(case), measure_replay_load(case, directory), cost.load]
            times = "".join(f"{load * _BLOCK_US:10.0f}" for load in row_loads)
            yield f"  {name:30}{times}{cost.resident_mib:10.0f}{cost.private_mib:10.0f}"
            loads += row_loads
            daemon_costs.append(cost)
        command_times_s = measure_short_commands(Case(model), directory)

    command_times_s["run, up to its first message"] = daemon_costs[0].startup_cpu_s
    yield f"\n{'Whole command':32}{'s of CPU':>14}"
    for name, cpu_s in command_times_s.items():
        yield f"  {name:30}{cpu_s:14.2f}"
    max_load = max(loads)
    rating = "ample" if max_load < _MAX_AMPLE_LOAD else "tight" if max_load < _MAX_TIGHT_LOAD else "too slow"
    yield f"\nAt worst this machine runs Tragus at {1 / max_load:.1f} times real time: {rating}."


def _format_load_table(header: str, loads: dict[str, float]) -> Iterator[str]:
    yield f"{header:32}{'us per block':>14}{'% of a core':>13}"
    for name, load in loads.items():
        yield f"  {name:30}{load * _BLOCK_US:14.0f}{100 * load:13.2f}"
    yield ""
