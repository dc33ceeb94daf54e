"""Writes new keys to etcd until it is killed, and prints each one that is acknowledged, with the time.

Run as a script, with a key prefix, an interval in seconds, a client URL and, for TLS, the authority, the
certificate and its key.
"""

import base64
import itertools
import json
import ssl
import sys
import time
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit


def open_connection(url, authority=None, *pair):
    if not authority:
        return HTTPConnection(urlsplit(url).netloc, timeout=1)
    context = ssl.create_default_context(cafile=authority)
    context.load_cert_chain(*pair)
    return HTTPSConnection(urlsplit(url).netloc, timeout=1, context=context)


def write_keys(prefix, interval, connection):
    for number in itertools.count():
        key = f"{prefix}{number}"
        encoded = base64.b64encode(key.encode()).decode()
        try:
            connection.request("POST", "/v3/kv/put", json.dumps({"key": encoded, "value": encoded}))
            reply = connection.getresponse()
            reply.read()
            if reply.status == 200:
                sys.stdout.write(f"{key} {time.monotonic()}\n")
                sys.stdout.flush()
        except OSError, HTTPException:
            connection.close()  # The next request opens it again.
        time.sleep(interval)


if __name__ == "__main__":
    write_keys(sys.argv[1], float(sys.argv[2]), open_connection(*sys.argv[3:]))
