"""The stand-in node's side of logs, exec and port-forward, which the API server passes on to it.

A command runs on this machine with the container's literal variables. A port is this machine's.
"""

import json
import os
import socket
import ssl
import subprocess
import time
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from wsproto import ConnectionType, WSConnection
from wsproto.events import AcceptConnection, BytesMessage, CloseConnection

from tests.support.waiting import readable


class KubeletServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, plane, logs, pods):
        super().__init__(("127.0.0.1", 0), _Handler)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(plane.ca, plane.key)
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.logs, self.pods, self.executed = logs, pods, []


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        _, what, *where = url.path.split("/")
        self.query = parse_qs(url.query)
        serve = {"containerLogs": self._logs, "exec": self._exec, "portForward": self._forward}
        with suppress(OSError):
            serve[what](*where)

    def _option(self, name, default=None):
        return self.query.get(name, [default])[0]

    def _logs(self, namespace, pod, container):
        entries = self.server.logs.get((namespace, pod, container, bool(self._option("previous"))))
        self.send_response(200 if entries else 400)
        self.end_headers()
        if not entries:
            self.wfile.write(f'container "{container}" in pod "{pod}" is waiting to start'.encode())
            return
        oldest = time.time() - float(self._option("sinceSeconds", "inf"))
        text = ""
        for at, line in entries[-int(self._option("tailLines", len(entries))) :]:
            stamp = datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z ")
            if at >= oldest:
                text += f"{stamp if self._option('timestamps') else ''}{line}\n"
        self.wfile.write(text.encode()[: int(self._option("limitBytes", 10**9))])

    def _accept(self):
        self._peer = WSConnection(ConnectionType.SERVER)
        headers = [(name.encode(), value.encode()) for name, value in self.headers.items()]
        self._peer.initiate_upgrade_connection(headers, self.path)
        next(self._peer.events())
        self.wfile.write(self._peer.send(AcceptConnection(subprotocol="v4.channel.k8s.io")))

    def _send(self, channel, data):
        self.wfile.write(self._peer.send(BytesMessage(bytes([channel]) + data)))

    def _close(self):
        self.wfile.write(self._peer.send(CloseConnection(1000)))

    def _exec(self, namespace, pod, container):
        argv = self.query["command"]
        self.server.executed.append((namespace, pod, container, argv))
        containers = self.server.pods[namespace, pod]["spec"]["containers"]
        (declared,) = (each.get("env", ()) for each in containers if each["name"] == container)
        variables = {each["name"]: each.get("value", "") for each in declared}
        variables |= {"PATH": os.defpath, "HOSTNAME": pod}
        self._accept()
        try:
            ended = subprocess.run(argv, env=variables, capture_output=True, input=b"", timeout=30)
        except FileNotFoundError:
            status = {"status": "Failure", "message": f'"{argv[0]}": executable file not found'}
        else:
            self._send(1, ended.stdout)
            self._send(2, ended.stderr)
            causes = [{"reason": "ExitCode", "message": str(ended.returncode)}]
            failure = {"status": "Failure", "details": {"causes": causes}}
            status = failure if ended.returncode else {"status": "Success"}
        self._send(3, json.dumps(status).encode())
        self._close()

    def _forward(self, namespace, pod):
        port = int(self._option("port"))
        self._accept()
        for channel in (0, 1):
            self._send(channel, port.to_bytes(2, "little"))
        try:
            with socket.create_connection(("127.0.0.1", port)) as target:
                self._copy(target)
        except ConnectionRefusedError:
            self._send(1, f"error forwarding port {port}: connection refused".encode())
        self._close()

    def _copy(self, target):
        message = b""
        while True:
            pending = [self.connection] if self.connection.pending() else []
            for source in pending or readable(self.connection, target):
                if not (data := source.recv(1 << 15)):
                    return
                if source is target:
                    self._send(0, data)
                    continue
                self._peer.receive_data(data)
                for event in self._peer.events():
                    if isinstance(event, CloseConnection):
                        raise ConnectionAbortedError
                    message += event.data
                    if event.message_finished:
                        target.sendall(message[1:])
                        message = b""
