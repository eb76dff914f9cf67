"""A small random fleet with all that reaches over midnight: runs, streaks, services and slices."""

from random import Random

from support.scenario import DAY, moment

DAYS = 4
HOSTS = ("pinned", "counted", "service", "no-runs", "mig", "unsampled")
_OUTCOMES = ("completed", "completed", "failed", "gpu_oom", "preempted", "cancelled")
# Utilisation and watts: quiet, low, busy, spinning, and read without a value.
_STATES = ((0, 60), (0, 60), (12, 150), (60, 250), (95, 350), (100, 62), (None, 60))


def random_fleet(seed, shift=0):
    """Rows for `Scenario.store`, `shift` minutes later than usual."""
    random = Random(seed)
    attempts, uses, samples = [], [], []

    def times(start, end):
        return {"started_at": moment(start + shift), "ended_at": moment(end + shift)}

    def read(host, gpu, start=0, end=DAYS * DAY, **cells):
        for begin, stop in _spans(random, start, end, (20, 45, 200, 900), (0, 0, 0, 30)):
            util, watts = random.choice(_STATES)
            samples.extend(
                {"ts": moment(minute + shift), "host": host, "gpu_index": gpu, "util_pct": util}
                | {"power_w": watts, "mem_used_mib": 900 + begin, "gpu_model": "A100", **cells}
                for minute in range(begin, stop, 7)
            )

    def runs(host, **cells):
        for start, end in _spans(random, 0, DAYS * DAY, (15, 200, 700, 2500), (0, 3, 90)):
            run = {"origin": "runs", "run_id": f"r{len(attempts)}", "host": host, "gpu_count": 1}
            run |= {"gpu_share": 1.0, "outcome": random.choice(_OUTCOMES), "experiment": host}
            attempts.append(run | times(start, end) | cells)
            yield attempts[-1], start, end

    for host in HOSTS[:4]:
        read(host, 0)
        read(host, 1)
    list(runs("pinned", gpu_indices=[0, 1], gpu_count=2))
    list(runs("pinned", gpu_indices=[1], gpu_share=0.5))
    list(runs("counted"))
    list(runs("counted"))
    list(runs("service", gpu_indices=[0, 1], gpu_count=2, kind="inference"))
    list(runs("unsampled", gpu_indices=[0], mean_util_pct=3.0))
    for run, start, end in runs("unsampled", origin="wandb", gpu_indices=[0]):
        run["sample_host"] = f"wandb:{run['run_id']}"
        read(run["sample_host"], 0, start, end)
    for mig_slice in ("1", "2"):
        read("mig", 0, mig_slice=mig_slice)
        for run, start, end in runs("mig", gpu_share=0.25):
            seen = {"origin": "agent", "host": "mig", "gpu_index": 0, "mig_slice": mig_slice}
            uses.append(seen | {"run_id": run["run_id"]} | times(start, end))
    return {"attempt_records": attempts, "gpu_uses": uses, "samples": samples}


def _spans(random, start, end, lengths, gaps):
    while (start := start + random.choice(gaps)) < end:
        stop = min(end, start + random.choice(lengths) + random.randrange(10))
        yield start, stop
        start = stop
