"""Reads the log of each container that has ended, once. Only its progress and ending are kept."""

import time
from collections import defaultdict

from gpuledger.collectors.clients.http import RefusedError
from gpuledger.collectors.collector import Pull
from gpuledger.collectors.runs.kubernetes_client import FORBIDDEN, Api
from gpuledger.collectors.runs.kubernetes_pods import EndedContainer
from gpuledger.collectors.runs.progress_rows import log_rows
from gpuledger.models.database import Row
from gpuledger.models.errors import TransientError
from gpuledger.models.schema import Table
from gpuledger.models.stored.progress import TRAININGS

# Usually the whole log, whose start shows a resume: the kubelet serves at most 10 MiB by default.
LOG_TAIL_LINES = 100_000
# A first poll may find thousands of logs. Later polls read the rest.
MOST_SECONDS_PER_POLL = 60


class Logs:
    def __init__(self, api: Api, pull: Pull, done: list[str], readable_uids: set[str]) -> None:
        """A log is asked for by its pod's name, which a deleted pod may have passed on."""
        self._api, self._pull, self._done_before = api, pull, set(done)
        self._readable_uids = readable_uids
        self._forbidden: set[str] = set()
        self._unreachable: set[str] = set()
        self._seconds_left = float(MOST_SECONDS_PER_POLL)
        self.done: set[str] = set()
        self.pods_read_now: set[str] = set()
        self.tables: defaultdict[Table, list[Row]] = defaultdict(list)

    def ends_in_gpu_oom(self, ended: EndedContainer) -> bool:
        if ended.key in self._done_before:
            self.done.add(ended.key)
            return False
        is_blocked = ended.namespace in self._forbidden or ended.host in self._unreachable
        if is_blocked or ended.pod_uid not in self._readable_uids or self._seconds_left <= 0:
            return False
        began = time.monotonic()
        is_oom = (log := self._read(ended)) is not None and self._take(ended, log)
        self._seconds_left -= time.monotonic() - began
        return is_oom

    def _take(self, ended: EndedContainer, log: bytes) -> bool:
        self.done.add(ended.key)
        if not log:
            return False
        self.pods_read_now.add(ended.pod_uid)
        tables = log_rows(
            [log],
            log_id=f"{ended.namespace}/{ended.pod}/{ended.key}",
            run_id=ended.pod_uid,
            origin="kubernetes",
            run_at=ended.started_at,
            patterns=self._pull.log_patterns,
        )
        for table, rows in tables.items():
            self.tables[table] += rows
        return any(last["ending"] == "gpu_oom" for last in tables.get(TRAININGS, [])[-1:])

    def _read(self, ended: EndedContainer) -> bytes | None:
        """None if the next poll should try again."""
        try:
            return self._api.log(
                ended.namespace,
                ended.pod,
                container=ended.container,
                previous=ended.is_previous,
                timestamps=True,
                tail_lines=LOG_TAIL_LINES,
            )
        except TransientError:  # the API passes the request on to the node, which may be gone
            self._unreachable.add(ended.host)
        except RefusedError as error:
            if error.status != FORBIDDEN:
                return b""
            self._forbidden.add(ended.namespace)
            self._pull.warn(
                f"source {self._pull.name} may not read logs in {ended.namespace}, so a GPU "
                "OOM there shows as a crash. Allow `get` on pods/log, or set read_logs = false."
            )
        return None
