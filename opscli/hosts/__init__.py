"""SSH and local execution. Other packages build commands; this one alone quotes and runs them.

command.py    HostCommand and Output
shell.py      shell_for(access, host): run a command there, or open a TCP stream from there
fanout.py     the same work on many hosts at once
templates.py  {{name}} in values and in shell text
secret_files.py  what a host's services keep secret, learnt with each command
web.py        TLS and HTTP over such a stream; web_body.py reads the answer
tunnel.py     a database's `via`
"""
