"""Adds the writes on the hosts to `lab.calls`, as calls of the service `host` that have already taken effect."""

import json
import socketserver
import sys
import threading
import traceback

from ..calls import Call, Disconnect
from ..host_writes import SOCKET_NAME


class WriteRecorder(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    block_on_close = False

    def __init__(self, lab):
        super().__init__(str(lab.directory / "hosts" / SOCKET_NAME), socketserver.BaseRequestHandler)
        self._lab = lab
        threading.Thread(target=self.serve_forever, name="host writes", daemon=True).start()

    def finish_request(self, request, client_address):
        with request.makefile("rb") as lines:
            line = lines.readline()
        if line and self.record_write(**json.loads(line)):
            request.sendall(b"\n")

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # A hook may have killed the task.
            self._lab.errors.append(traceback.format_exc())

    def record_write(self, address, action, target, call_sites=()):
        """Return whether the task may continue."""
        call = Call("host", action, {"call_sites": call_sites}, write=True, target=f"{address} {target}")
        try:
            self._lab.calls.perform(call, lambda: None)
        except Disconnect:
            return False
        return True

    def stop(self):
        self.shutdown()
        self.server_close()
