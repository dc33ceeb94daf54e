"""Creates objects until it is killed. For each one that is acknowledged, prints its name, the time and its revision.

Run as a script, with the API's address, its CA file, a token, a resource, a name prefix and an interval in seconds.
"""

import itertools
import json
import ssl
import sys
import time
from http.client import HTTPException, HTTPSConnection


def create_objects(address, ca_file, token, resource, prefix, interval):
    connection = HTTPSConnection(address, timeout=0.6, context=ssl.create_default_context(cafile=ca_file))
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    fields = {"involvedObject": {"kind": "Node"}} if resource == "events" else {}
    for number in itertools.count():
        name = f"{prefix}{number}"
        try:
            body = json.dumps({"metadata": {"name": name}, **fields})
            connection.request("POST", f"/api/v1/namespaces/default/{resource}", body, headers)
            reply = connection.getresponse()
            created = reply.read()
            if reply.status == 201:
                sys.stdout.write(f"{name} {time.monotonic()} {json.loads(created)['metadata']['resourceVersion']}\n")
                sys.stdout.flush()
        except OSError, HTTPException:
            connection.close()  # The next request opens it again.
        time.sleep(float(interval))


if __name__ == "__main__":
    create_objects(*sys.argv[1:])
