#!/usr/bin/env python3
"""Usage: silence_node.py URL. Silences the alerts of NODEOPS_NODE in Alertmanager. It is safe to run again."""

import json
import os
import sys
from datetime import UTC, datetime, timedelta
from urllib.request import Request, urlopen

SILENCE_DURATION = timedelta(hours=1)
TIMEOUT_SECONDS = 120


def create_silence(url: str, node: str) -> None:
    now = datetime.now(UTC)
    silence = {
        "matchers": [{"name": "node", "value": node, "isRegex": False}],
        "startsAt": now.isoformat(timespec="seconds"),
        "endsAt": (now + SILENCE_DURATION).isoformat(timespec="seconds"),
        "createdBy": "nodeops.aws",
        "comment": "The node is being replaced.",
    }
    headers = {"Content-Type": "application/json"}
    request = Request(f"{url.rstrip('/')}/api/v2/silences", json.dumps(silence).encode(), headers)
    urlopen(request, timeout=TIMEOUT_SECONDS).close()


if __name__ == "__main__":
    try:
        create_silence(sys.argv[1], os.environ["NODEOPS_NODE"])
    except OSError as error:
        sys.exit(f"Cannot create the silence: {error}")
