"""Deploys in a cluster. The workload's controller rolls; opscli judges, and knows the way back.

planning.py     a request becomes a plan, which a preview pins
templates.py    a workload's pod template, and finding an earlier one again
history.py      the record of runs, in a ConfigMap
scene.py        what the cluster says now
course.py       what a request comes to, and what stands in its way
narration.py    a course as steps and sentences
rollout.py      runs a course under the lease, and turns back on failure
job_spec.py     the migration's Job
migration.py    starts that Job, and reads its outcome back
pod_output.py   what a failed pod printed
status.py       deploy status and history
recovery.py     deploy unlock and deploy resolve
"""
