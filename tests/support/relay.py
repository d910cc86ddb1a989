"""A TCP relay on loopback: a link that is slow, goes silent or is cut, and that counts."""

import socket
import threading
import time
from contextlib import suppress
from queue import SimpleQueue


class Relay:
    """`delay` is a whole round trip, in seconds. Use it as a context manager.

    `rewrite` changes each chunk that the server sends.
    """

    def __init__(self, target_port, delay=0.0, rewrite=bytes):
        self.connections = 0  # accepted so far
        self.round_trips = 0  # times that a client spoke after its server had, or first
        self._target, self._delay = target_port, delay
        self._rewrite = rewrite
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = set()
        self._flowing = threading.Event()
        self._flowing.set()
        _start(self._accept)

    def silence(self):
        """Nothing passes, not even a close, as when a laptop's lid is shut."""
        self._flowing.clear()

    def resume(self):
        self._flowing.set()

    def cut(self):
        for each in self._sockets.copy():  # not one that is opened in answer to the cut
            self._sockets.discard(each)
            with each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._sockets.add(self._listener)
        self.cut()
        self.resume()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                try:
                    server = socket.create_connection(("127.0.0.1", self._target))
                except OSError:
                    client.close()
                    continue
                self._sockets |= {client, server}
                last_speaker, both_ended = [None], threading.Barrier(2)
                for source, sink in ((client, server), (server, client)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    queue = SimpleQueue()
                    _start(self._read, source, queue, source is client, last_speaker)
                    _start(self._deliver, queue, sink, both_ended)

    def _read(self, source, queue, is_client, last_speaker):
        with suppress(OSError):
            while chunk := source.recv(65536):
                if is_client and last_speaker[0] is not source:
                    self.round_trips += 1
                last_speaker[0] = source
                chunk = chunk if is_client else self._rewrite(chunk)
                queue.put((time.monotonic() + self._delay / 2, chunk))
        queue.put((time.monotonic() + self._delay / 2, b""))

    def _deliver(self, queue, sink, both_ended):
        with suppress(OSError):
            while True:
                due, chunk = queue.get()
                if (early := due - time.monotonic()) > 0:
                    time.sleep(early)
                self._flowing.wait()
                if not chunk:
                    sink.shutdown(socket.SHUT_WR)
                    break
                sink.sendall(chunk)
        both_ended.wait()
        self._sockets.discard(sink)
        sink.close()


def _start(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()
