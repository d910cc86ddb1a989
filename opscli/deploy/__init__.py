"""Deploys and rollbacks. The truth about them lives on the hosts.

planning.py     the command's options become a plan, which a preview pins
deployment.py   what the inventory says: hosts, paths, hooks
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
status.py       deploy status and history
unlock.py       deploy unlock
resolve.py      deploy resolve
"""
