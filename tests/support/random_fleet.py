"""A small random fleet with all that reaches over midnight: runs, streaks, services and slices."""

from random import Random

from support.scenario import DAY, iso, moment

DAYS = 4
HOSTS = ("pinned", "counted", "service", "no-runs", "mig", "unsampled")
# It puts the end of March in the middle of the fleet's days.
MONTH_END_SHIFT = 28 * DAY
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


class History:
    """A fleet that crosses a month's end, whose data arrives in a random order and is corrected."""

    def __init__(self, scenario, seed):
        self._scenario, self._random = scenario, Random(seed)
        self._fleet = random_fleet(seed, MONTH_END_SHIFT)

    def steps(self):
        """Stops after each load, for a build."""
        late_hosts, late_digit = self._random.sample(HOSTS[:5], 2), str(self._random.randrange(10))
        is_late = {
            "samples": lambda row: row["host"] in late_hosts and row["ts"].day in (31, 2),
            "attempt_records": lambda row: row["run_id"].endswith(late_digit),
            "gpu_uses": lambda row: row["ended_at"].month == 4,
        }
        self._bill()
        for wanted in (False, True):
            rows = {t: [r for r in self._fleet[t] if is_late[t](r) == wanted] for t in self._fleet}
            self._scenario.store("samples", **rows)
            yield
        self._bill()
        yield

    def _bill(self):
        """Hourly, but for one row that spans the month's end and bills only some of its hours."""
        lines = []
        for host in HOSTS[:5]:
            minutes = DAYS * DAY if host == "counted" else 60
            for start in range(MONTH_END_SHIFT, MONTH_END_SHIFT + DAYS * DAY, minutes):
                line = {"provider": "cloud", "resource_id": host, "currency": "USD", "gpu_count": 2}
                line |= {"started_at": iso(start), "ended_at": iso(start + minutes)}
                line |= {"hours": minutes / 60 * (0.8 if host == "counted" else 1)}
                lines.append(line | {"cost": f"{self._random.randrange(10**6) / 10**4:.4f}"})
        self._scenario.ingest(self._scenario.write("costs.csv", lines), mode="replace")


def _spans(random, start, end, lengths, gaps):
    while (start := start + random.choice(gaps)) < end:
        stop = min(end, start + random.choice(lengths) + random.randrange(10))
        yield start, stop
        start = stop
