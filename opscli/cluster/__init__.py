"""One namespace of a Kubernetes cluster. Nothing here opens without an access.

client.py       `reader` and `writer`: the only ways to the API server
objects.py      what is decoded of its answers
workloads.py    a service's workload, its pods, and how far a rollout has come
causes.py       why pods are not well
"""
