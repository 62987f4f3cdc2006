"""A Slurm controller and three nodes, with no accounting, behind an SSH server."""

from airflow_sm_torch.testing.waiting import until
from tests.support.clusters.daemons import program
from tests.support.clusters.ssh import BehindSsh
from tests.support.waiting import free_port

NODES = ("gpu-1", "gpu-2", "gpu-3")
SLURM_SETTINGS = """\
ClusterName=tests
SlurmctldHost=sm-torch-tests
SlurmctldPort={port}
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
ReturnToService=2
KillWait=60
MinJobAge=2
MessageTimeout=30
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=batch Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2 MaxTime=60
PartitionName=closed Nodes=ALL State=DOWN
"""


class SlurmCluster(BehindSsh):
    def _start(self):
        folder = self.folder
        nodes = "".join(f"NodeName={node} CPUs=4 Port={free_port()}\n" for node in NODES)
        (folder / "slurm.conf").write_text(nodes + SLURM_SETTINGS.format(folder=folder, port=free_port()))
        self.environment["SLURM_CONF"] = str(folder / "slurm.conf")
        self.spawn("slurmctld", "slurmctld", "-D")
        for node in NODES:
            self.start_node(node)

        self._prepare_sshd(f"SLURM_CONF={folder}/slurm.conf")
        self.spawn("sshd", *self._sshd)
        self.await_idle()

    def start_node(self, node):
        script = f"hostname {node} && exec {program('slurmd')} -D -N {node}"
        self.spawn(node, "unshare", "--uts", "sh", "-c", script)

    def await_idle(self):
        wanted = ["idle"] * len(NODES)
        until(
            lambda: self.run("sinfo", "-hN", "-p", "batch", "-o", "%t", check=False).split() == wanted,
            "Slurm's nodes",
        )

    def live(self):
        """The names of the jobs that hold or await a node."""
        return self.run("squeue", "--noheader", "--format=%j").split()

    def clear(self):
        self.run("scancel", "--user=root", "--signal=KILL", "--full", check=False)
        self.run("scancel", "--user=root")
        until(lambda: not self.live(), "Slurm's jobs to end")
