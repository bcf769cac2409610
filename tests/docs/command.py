"""Stands in the PATH as `unlearnd`, and has a `Reader` run the real command.

The reader forks it from a process that has the imports, which saves a second for each command.
"""

import json
import os
import socket
import sys

with socket.create_connection(("127.0.0.1", int(os.environ["READER_PORT"]))) as connection:
    request = {"arguments": sys.argv[1:], "environment": dict(os.environ)}
    connection.sendall(json.dumps(request).encode() + b"\n")
    reply = json.load(connection.makefile())
sys.stdout.write(reply["stdout"])
sys.stderr.write(reply["stderr"])
sys.exit(reply["code"])
