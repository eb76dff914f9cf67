"""A real Slurm cluster in a namespace: Debian's daemons, with device files standing in for GPUs."""

import os
import shutil
import stat
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.namespace import Namespace, wait_for

PROGRAMS = ("slurmctld", "slurmd", "slurmdbd", "sacct", "munged", "mariadbd", "mariadb")
GPUS = {"gpu01": "a100", "gpu02": "a100", "gpu03": "v100", "gpu04": "v100"}
GPUS_PER_NODE = 4
SHARDS = 16
ACCOUNTS = {"ana": "vision", "bo": "nlp", "cy": "physics"}

_SLURM_CONF = """
ClusterName=uni
SlurmctldHost=ctl(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=2,sched_min_interval=0
KillWait=3
MessageTimeout=30
MinJobAge=3600
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={folder}/munge.socket
AccountingStorageEnforce=associations
AccountingStorageTRES=gres/gpu,gres/gpu:a100,gres/gpu:v100,gres/shard
GresTypes=gpu,shard
{nodes}
PartitionName=gpu Nodes=ALL Default=YES PriorityTier=5 PreemptMode=OFF
PartitionName=spot Nodes=ALL PriorityTier=1 PreemptMode=CANCEL
"""
_SLURMDBD_CONF = """
AuthInfo=socket={folder}/munge.socket
DbdHost=ctl
DbdAddr=127.0.0.1
SlurmUser=root
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=slurm
"""


@contextmanager
def real_slurm():
    # Not under pytest's own folder, which only its owner may enter.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        environment = {"SLURM_CONF": f"{folder}/slurm.conf", "TZ": "UTC"}
        with Namespace(folder, GPUS, ACCOUNTS, environment) as namespace:
            yield Slurm(namespace)


def is_installed():
    return all(map(shutil.which, PROGRAMS))


class Slurm:
    def __init__(self, namespace):
        self.namespace, self.folder, self.run = namespace, namespace.folder, namespace.run
        self.work = self.folder / "work"
        self.work.mkdir()
        self.work.chmod(0o1777)
        self._write_settings()
        self._start_database()
        self.start_accounting()
        for change in (
            "add cluster uni",
            "add qos urgent",
            "add account science,eng",
            "add account vision,nlp parent=eng",
            "add account physics parent=science",
            *(
                f"add user {user} account={name} qos=normal,urgent"
                for user, name in ACCOUNTS.items()
            ),
        ):
            self.run("sacctmgr", "--immediate", *change.split())
        namespace.start("slurmctld", "slurmctld", "-D")
        wait_for(lambda: not self.run("scontrol", "ping", check=False).returncode, "slurmctld")
        for node in GPUS:
            namespace.start(node, "slurmd", "-D", "-N", node)
        wait_for(
            lambda: {*self.run("sinfo", "-hNt", "idle", "-o", "%N").stdout.split()} == {*GPUS},
            "idle nodes",
        )

    def start_accounting(self, more_settings=""):
        settings = self.folder / "slurmdbd.conf"
        settings.write_text(_SLURMDBD_CONF.format(folder=self.folder) + more_settings)
        settings.chmod(0o600)
        self.namespace.start("slurmdbd", "slurmdbd", "-D")
        wait_for(
            lambda: not self.run("sacctmgr", "list", "qos", check=False).returncode, "slurmdbd"
        )

    def submit(self, user, name, script, *options):
        arguments = ("--parsable", f"--job-name={name}", *options, "--wrap", script)
        return self.run("sbatch", *arguments, user=user, cwd=self.work).stdout.strip()

    def sql(self, statement, check=True):
        socket = f"--socket={self.folder}/mariadb.socket"
        return self.run("mariadb", "--no-defaults", socket, "-Nse", statement, check=check).stdout

    def _write_settings(self):
        nodes, gres = [], []
        for port, (node, model) in enumerate(GPUS.items(), 17001):
            for index in range(GPUS_PER_NODE):
                # Slurm wants a character device for each GPU. These are copies of /dev/null.
                os.mknod(self.folder / f"{node}-{index}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
            (self.folder / f"spool-{node}").mkdir()
            files = f"{self.folder}/{node}-[0-{GPUS_PER_NODE - 1}]"
            gres.append(f"NodeName={node} Name=gpu Type={model} File={files}")
            resources = f"gpu:{model}:{GPUS_PER_NODE}"
            if node == "gpu03":
                gres.append(f"NodeName={node} Name=shard Count={SHARDS}")
                resources += f",shard:{model}:{SHARDS}"
            nodes.append(
                f"NodeName={node} NodeHostname=ctl NodeAddr=127.0.0.1 Port={port} CPUs=32 "
                f"Gres={resources}"
            )
        text = _SLURM_CONF.format(folder=self.folder, nodes="\n".join(nodes))
        (self.folder / "slurm.conf").write_text(text)
        (self.folder / "gres.conf").write_text("\n".join(gres) + "\n")
        (self.folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (self.folder / "state").mkdir()

    def _start_database(self):
        folder = self.folder
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        self.namespace.start(
            *("munged", "munged", "--foreground", "--force", f"--socket={folder}/munge.socket"),
            *(f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")),
        )
        self.run(
            *("mariadb-install-db", "--no-defaults", "--user=root", f"--datadir={folder}/database"),
            *("--skip-test-db", "--innodb-log-file-size=16M", "--debug-no-sync"),
        )
        self.namespace.start(
            *("mariadbd", "mariadbd", "--no-defaults", "--user=root", "--skip-grant-tables"),
            *(f"--datadir={folder}/database", f"--socket={folder}/mariadb.socket"),
            *("--bind-address=127.0.0.1", "--innodb-log-file-size=16M", "--debug-no-sync"),
            "--innodb-flush-log-at-trx-commit=0",
        )
        wait_for(lambda: self.sql("select 1", check=False), "MariaDB")
