"""What runs cost: the launcher's record, its columns in runs.csv, and the compute statement."""

from pathlib import Path

from dqnpro.report.tables.compute import compute_statement
from dqnpro.runs.csv_pair import pair_of, read_pair
from support.reports import edit_config, fake_run, record_compute, report, searched, table, write_search

HOUR = 3600


def statement():
    """From the stored tables, which must hold all that it needs."""
    report()
    return compute_statement(read_pair(pair_of(Path("figures/runs.csv")), print)).splitlines()


def test_attempts_are_added_up_and_a_shared_gpu_counts_once():
    first, second = (edit_config(fake_run(seed=seed), device="cuda", threads=2) for seed in range(2))
    refused_it = edit_config(fake_run(seed=2), device="cpu")
    for folder, hours in ((first, 1), (first, 2), (second, 3), (refused_it, 10)):
        record_compute(folder, hours * HOUR, 2 * hours * HOUR, gpu=folder != refused_it, sharers=2)
    with (first / "compute.jsonl").open("a") as file:
        file.write('{"wall_seconds": 9')
    fake_run(seed=3)
    assert statement() == [
        "3 runs took 32 CPU hours and 3 GPU hours, in 16 hours of wall-clock time summed over the runs.",
        "Hardware: Some CPU; Some GPU.",
        "Not counted: 1 of the report's 4 runs, for which no time was recorded.",
    ]
    assert table("runs").loc[0, ["threads", "device", "wall_seconds"]].tolist() == [2, "cuda", 3 * HOUR]


def test_tuning_is_counted_and_given_apart():
    write_search(searched("pro", [({"c": 0.1}, 1), ({"c": 0.2}, None), ({"c": 0.3}, 0)], chosen=0))
    for config in Path("runs").glob("**/config.json"):
        record_compute(config.parent, HOUR, HOUR, gpu=None, sharers=1)
    everything, tuning, _ = statement()
    assert everything.startswith("5 runs took 5 CPU hours, in 5 hours") and "(3) took 3 CPU hours" in tuning


def test_runs_with_no_record_have_no_statement():
    fake_run()
    assert statement() == []
