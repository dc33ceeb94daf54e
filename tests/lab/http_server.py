"""The HTTP server behind the AWS endpoint and the Kubernetes gateway."""

import contextlib
import socket
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .calls import Disconnect


class RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    upstream = None  # a proxy's upstream connection, which lasts as long as this one

    def finish(self):
        if self.upstream:
            self.upstream.close()
        super().finish()

    def _serve_request(self):
        content_length = int(self.headers.get("Content-Length", 0))
        self.body = self.rfile.read(content_length)
        if len(self.body) < content_length:  # The client was killed while sending; real servers discard the request.
            self.close_connection = True
            return
        try:
            self.server.request_callback(self)
        except Disconnect, OSError:
            self.close_connection = True
        except BaseException:  # pytest's outcomes, raised in a hook, are not Exceptions
            self.server.errors.append(traceback.format_exc())
            self.send_reply(400, {}, traceback.format_exc().encode())

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _serve_request

    def send_reply(self, status, headers, body):
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Serves `request_callback(request)` on a free loopback port."""

    request_queue_size = 256

    def __init__(self, request_callback, errors, tls=None):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.request_callback, self.errors, self._tls = request_callback, errors, tls
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self._connections = set()
        threading.Thread(target=self.serve_forever, args=(0.1,), name="server", daemon=True).start()

    def finish_request(self, request, client_address):
        with contextlib.suppress(OSError):
            connection = self._tls.wrap_socket(request, server_side=True) if self._tls else request
            self._connections.add(connection)
            try:
                super().finish_request(connection, client_address)
            finally:
                self._connections.discard(connection)
                connection.close()

    def drop_connections(self):
        for connection in list(self._connections):
            shut_down_socket(connection)

    def stop(self):
        self.shutdown()
        self.drop_connections()
        self.server_close()


def shut_down_socket(connection):
    """Wake whichever thread is blocked on a socket, leaving its TLS state to that thread."""
    with contextlib.suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
