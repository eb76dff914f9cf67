"""A simulated run's log, as a plain training script would print it."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from gpuledger.pipelines.demo.world import MINUTE, Step

_SECONDS_PER_STEP = 4
_LOGGING_SECONDS = 10 * MINUTE
_TRAINS = ("training", "starved", "serving")


def training_log(started_at: datetime, script: Sequence[Step], resumed: Sequence[Step]) -> str:
    """`resumed` is the script of an earlier run, from whose end this one goes on."""
    step = sum(part.seconds // _SECONDS_PER_STEP for part in resumed if part.behaviour in _TRAINS)
    lines, now = [], started_at

    def log(seconds: int, text: str) -> None:
        lines.append(f"{now + timedelta(seconds=seconds):%Y-%m-%d %H:%M:%S} INFO {text}\n")

    if step:
        log(0, f"Resuming from checkpoint out/checkpoint-{step}")
    for part in script:
        lines.append(part.says)
        if part.behaviour in _TRAINS:
            for seconds in (
                *range(_SECONDS_PER_STEP, part.seconds, _LOGGING_SECONDS),
                part.seconds,
            ):
                reached = step + seconds // _SECONDS_PER_STEP
                loss = "nan" if part.has_diverged else f"{1.4 + 9 / (reached + 9) ** 0.5:.3f}"
                log(seconds, f"step {reached} loss {loss}")
            step += part.seconds // _SECONDS_PER_STEP
        if part.saves:
            log(part.seconds, f"Saving model checkpoint to out/checkpoint-{step}")
        now += timedelta(seconds=part.seconds)
    return "".join(lines)
