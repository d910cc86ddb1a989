"""Deploys and rollbacks. The truth about them lives on the hosts, or in the cluster.

deployer.py     the seam between the commands and on_hosts.py or in_cluster.py
request.py      the command's options
deployment.py   what the inventory says: companions, hosts, paths, hooks
gating.py       the checks that a deploy waits for
status.py       deploy status and history
cluster/        all that is a cluster's own

The rest is for hosts:

planning.py     a request becomes a plan, which a preview pins
archive.py      the artifact, hashed and checked
journal.py      the records on the hosts, and what they add up to
fleet.py        what each host runs now
order.py        what was asked, and what stands in its way
schedule.py     what is left to do, in order
preview.py      what was shown, held against the hosts under the lock
narration.py    a schedule as steps and sentences
rollout.py      runs a schedule, and turns back on failure
worksite.py     the steps on one host, built from scripts.py
migration.py    the one step that must not be repeated
host_status.py  their part of deploy status and history
unlock.py       deploy unlock
resolve.py      deploy resolve
"""
