"""A TCP load balancer."""

import contextlib
import select
import socket
import socketserver
import threading
import time


class LoadBalancer(socketserver.ThreadingTCPServer):
    """Passes each connection to the first of `list_targets()` that accepts it."""

    daemon_threads = True
    block_on_close = False
    request_queue_size = 256

    def __init__(self, port, list_targets, address="127.0.0.1"):
        super().__init__((address, port), socketserver.BaseRequestHandler)
        self._list_targets, self._connections = list_targets, {}
        threading.Thread(target=self.serve_forever, args=(0.05,), name="balancer", daemon=True).start()

    def finish_request(self, request, client_address):
        for target in self._list_targets():
            try:
                upstream = socket.create_connection(target)
            except OSError:
                continue
            self._connections[request] = target
            with upstream, contextlib.suppress(OSError):
                _relay_bytes({request: upstream, upstream: request})
            del self._connections[request]
            return
        time.sleep(0.5)  # Clients reconnect at once, which would fill the cores for as long as the API is down.

    def close_connections(self, kept_targets=()):
        for request, target in list(self._connections.items()):
            if target not in kept_targets:
                with contextlib.suppress(OSError):
                    request.shutdown(socket.SHUT_RDWR)

    def stop(self):
        self.shutdown()
        self.server_close()
        self.close_connections()


def _relay_bytes(peers):
    for connection in peers:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while True:
        for connection in select.select(list(peers), [], [])[0]:
            if not (data := connection.recv(65536)):
                return
            peers[connection].sendall(data)
