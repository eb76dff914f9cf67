"""Scripted uses of GPUs, good and wasteful. Each episode records its true categories."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any

from gpuledger.pipelines.demo.log_export import training_log
from gpuledger.pipelines.demo.world import HOUR, MINUTE, Fleet, Machine, Phase, Run, Step

PROJECTS = {
    "language": ("pretrain-7b", "sft-chat", "reward-model", "long-context", "distil-1b"),
    "vision": ("vit-large", "segmenter", "video-encoder", "ocr-finetune"),
    "speech": ("asr-conformer", "tts-vocoder", "diarizer"),
    "search": ("reranker", "embeddings", "query-rewrite"),
}
_TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 212, in <module>\n'
_BAD_SHARD = "RuntimeError: cannot read shard 412\n"
_GPU_OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"


@dataclass
class GpuGroup:
    """A group of GPUs on which episodes run one after another."""

    fleet: Fleet
    random: Random
    machines: list[Machine]
    gpus: tuple[int, ...]
    now: int
    teams: tuple[str, ...] = tuple(PROJECTS)
    keeps_records: bool = True
    pending: list[tuple[list[Step], dict[str, Any], int]] = field(default_factory=list)

    def seconds(self, low: float, high: float, unit: int = MINUTE) -> int:
        return round(self.random.uniform(low, high) * unit)

    def work(self, seconds: int, category: str = "productive") -> Step:
        return Step(seconds, "training", {category: 1}, self.random.uniform(68, 95))

    def loading(self, category: str = "productive") -> Step:
        """Reading a model from disk leaves the GPU still, and is no waste in itself."""
        return Step(self.seconds(1, 9), "resting", {category: 1})

    def saved_work(self, seconds: int) -> list[Step]:
        """Training that pauses to evaluate and save every hour or two, and at its end."""
        steps, saves = [], max(1, seconds // self.seconds(1, 2, HOUR))
        for _ in range(saves):
            util_pct = self.random.choice([0, self.random.uniform(20, 50)])
            pause = Step(self.seconds(1, 6), "evaluating", {"productive": 1}, util_pct, saves=True)
            steps += [self.work(seconds // saves), pause]
        return steps

    @property
    def has_logs(self) -> bool:
        return self.machines[0].is_in_slurm

    def plan(self, steps: list[Step], **record: Any) -> None:
        self.pending.append((steps, record, self.seconds(0.3, 4)))

    def play(self, episode: "Episode", deadline: int) -> bool:
        """Acts out an episode, unless it would run past the deadline."""
        self.pending = []
        episode(self)
        length = sum(
            pause + sum(step.seconds for step in steps) for steps, _, pause in self.pending
        )
        if self.now + length > deadline:
            return False
        team = self.random.choice(self.teams)
        owner = {
            "team": team,
            "user": f"{team}-{self.random.randint(1, 4)}",
            "name": f"{self.random.choice(PROJECTS[team])}-v{self.random.randint(1, 30)}",
        }
        for steps, record, pause in self.pending:
            self._act(steps, {**owner, **record})
            self.now += pause
        return True

    def _act(self, steps: list[Step], record: dict[str, Any]) -> None:
        is_in_slurm = self.machines[0].is_in_slurm
        number = 410_000 + len(self.fleet.runs)
        run_id = (str(number) if is_in_slurm else f"run-{number}") if self.keeps_records else None
        start, memory_share = self.now, self.random.uniform(0.55, 0.93)
        memory_share = record.pop("memory_share", memory_share)
        for step in steps:
            span = self.now, self.now + step.seconds
            active = self.gpus[:1] if step.only_first_gpu else self.gpus
            phases = [
                Phase(
                    active, *span, step.behaviour, step.util_pct, memory_share, run_id, step.truth
                )
            ]
            if spare := self.gpus[len(active) :]:
                truth = {"over_provisioning": 1.0}
                phases.append(Phase(spare, *span, "resting", 0, 0, run_id, truth))
            for machine in self.machines:
                machine.phases += phases
            self.now += step.seconds
        if run_id:
            if (lost := record.pop("lost_seconds", None)) is not None:
                record["last_checkpoint"] = self.now - lost
            if record.pop("is_sweep", False):
                record["sweep"] = f"{record['name']}-sweep"
            before, ending = record.pop("resumes", []), record.pop("log_ending", "")
            if self.has_logs and record.get("kind", "training") == "training":
                record["log"] = training_log(self.fleet.moment(start), steps, before) + ending
            hosts = tuple(machine.host for machine in self.machines)
            self.fleet.runs.append(
                Run(run_id, hosts, self.gpus, is_in_slurm, start=start, end=self.now, **record)
            )


Episode = Callable[[GpuGroup], None]


def healthy(group: GpuGroup) -> None:
    outcome = group.random.choices(["completed", "cancelled", "timeout"], [7, 2, 1])[0]
    steps = [group.loading(), *group.saved_work(group.seconds(1.5, 9, HOUR))]
    if outcome == "timeout" and group.has_logs:
        steps.append(group.work(group.seconds(5, 80), "interrupted"))
    group.plan(steps, outcome=outcome)


def long_training(group: GpuGroup) -> None:
    steps = [group.loading(), *group.saved_work(group.seconds(14, 40, HOUR))]
    group.plan(steps, outcome="completed")


def survived_oom(group: GpuGroup) -> None:
    retry = replace(group.loading(), says=f"{_GPU_OOM}retrying with batch size 16\n")
    group.plan([retry, group.work(group.seconds(2, 5, HOUR))], outcome="completed")


def oom_chain(group: GpuGroup) -> None:
    for _ in range(group.random.randint(2, 4)):
        steps = [group.loading("oom_retry"), group.work(group.seconds(4, 45), "oom_retry")]
        if group.random.random() < 0.25:
            group.plan(steps, outcome="host_oom")
        else:
            group.plan(steps, outcome="gpu_oom", log_ending=_TRACEBACK + _GPU_OOM)
    group.plan([group.loading(), group.work(group.seconds(2, 5, HOUR))], outcome="completed")


def discarded_trials(group: GpuGroup) -> None:
    for _ in range(group.random.randint(3, 6)):
        steps = [group.loading("ablation_tax"), group.work(group.seconds(4, 20), "ablation_tax")]
        group.plan(steps, outcome=group.random.choice(["cancelled", "cancelled", "failed"]))
    group.plan([group.loading(), group.work(group.seconds(2, 5, HOUR))], outcome="completed")


def crash(group: GpuGroup) -> None:
    """It loses the work since its last save, and is then resumed."""
    outcome, ending = group.random.choice(
        [("failed", _TRACEBACK + _BAD_SHARD), ("failed", "Killed\n"), ("node_failure", "")]
    )
    kept = group.saved_work(group.seconds(1, 4, HOUR))
    lost = group.work(group.seconds(5, 115), "interrupted")
    group.plan([group.loading(), *kept, lost], outcome=outcome, log_ending=ending)
    rest = group.saved_work(group.seconds(1, 3, HOUR))
    group.plan([group.loading(), *rest], outcome="completed", resumes=kept)


def never_saved(group: GpuGroup) -> None:
    """It crashes or is stopped after hours with no save, and begins again from nothing."""
    outcome, category, ending = group.random.choice(
        [("failed", "interrupted", _TRACEBACK + _BAD_SHARD), ("cancelled", "ablation_tax", "")]
    )
    steps = [group.loading(category), group.work(group.seconds(1.5, 5, HOUR), category)]
    group.plan(steps, outcome=outcome, log_ending=ending)
    group.plan([group.loading(), *group.saved_work(group.seconds(2, 5, HOUR))], outcome="completed")


def divergence(group: GpuGroup) -> None:
    lost = replace(group.work(group.seconds(1, 3, HOUR), "interrupted"), has_diverged=True)
    group.plan([group.loading(), group.work(group.seconds(1, 2, HOUR)), lost], outcome="completed")


def preemption(group: GpuGroup) -> None:
    lost = group.work(group.seconds(5, 110), "interrupted")
    steps = [group.loading(), group.work(group.seconds(0.5, 3, HOUR)), lost]
    group.plan(steps, outcome="preempted", lost_seconds=lost.seconds)


def forgotten_notebook(group: GpuGroup) -> None:
    idle = Step(group.seconds(2, 9, HOUR), "resting", {"idle": 1})
    steps = [group.loading(), group.work(group.seconds(20, 60)), idle]
    group.plan(steps, outcome="timeout", name="jupyter", kind="interactive")


def hang(group: GpuGroup) -> None:
    stuck = Step(group.seconds(1, 5, HOUR), "hung", {"idle": 1}, 100)
    steps = [group.loading(), *group.saved_work(group.seconds(1, 3, HOUR)), stuck]
    group.plan(steps, outcome="timeout")


def starved_of_data(group: GpuGroup) -> None:
    util_pct = group.random.uniform(9, 17)
    truth = {"idle": 1 - util_pct / 100, "productive": util_pct / 100}
    step = Step(group.seconds(2, 6, HOUR), "starved", truth, util_pct)
    group.plan([step], outcome="completed", memory_share=0.9)  # so fewer GPUs would not do


def spread_too_thin(group: GpuGroup) -> None:
    """A small fine-tune that one GPU would have held."""
    gpus = len(group.gpus)
    truth = {"over_provisioning": 1 - 1 / gpus, "productive": 1 / gpus}
    step = Step(group.seconds(2, 5, HOUR), "serving", truth, 72 / gpus)
    group.plan([step], outcome="completed", memory_share=0.6 / gpus)


def one_gpu_of_many(group: GpuGroup) -> None:
    seconds, util_pct = group.seconds(2, 7, HOUR), group.random.uniform(60, 90)
    step = Step(seconds, "training", {"productive": 1}, util_pct, only_first_gpu=True)
    group.plan([step], outcome="completed")


def small_fine_tune(group: GpuGroup) -> None:
    step = Step(group.seconds(3, 8, HOUR), "training", {"productive": 1}, 40, only_first_gpu=True)
    group.plan([step], outcome="completed", name="ocr-finetune", memory_share=0.34)


def checkpointed(name: str, hours: float) -> Episode:
    def episode(group: GpuGroup) -> None:
        work = group.work(group.seconds(0.97 * hours, 1.03 * hours, HOUR))
        group.plan([group.loading(), work], outcome="completed", name=name, lost_seconds=MINUTE)

    return episode


def sweep(group: GpuGroup) -> None:
    for _ in range(group.random.randint(5, 10)):
        steps = [group.loading("exploration"), group.work(group.seconds(8, 45), "exploration")]
        group.plan(steps, outcome=group.random.choice(["cancelled", "completed"]), is_sweep=True)


def desk_session(group: GpuGroup) -> None:
    group.plan([group.work(group.seconds(25, 150))], outcome="completed")


def service(days: int) -> Episode:
    def episode(group: GpuGroup) -> None:
        steps = []
        for _ in range(days):
            night_pct = group.random.uniform(10, 18)
            truth = {"headroom": 1 - night_pct / 100, "productive": night_pct / 100}
            steps.append(Step(8 * HOUR, "serving", truth, night_pct))
            steps.append(
                Step(16 * HOUR - 300, "serving", {"productive": 1}, group.random.uniform(48, 70))
            )
        group.plan(steps, outcome="completed", kind="inference", name="reranker-api")

    return episode
