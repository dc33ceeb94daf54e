#!/usr/bin/env python3
"""Usage: prometheus_gate.py URL QUERY. Exits with 0 only if the query returns samples, and all of them are 1."""

import json
import sys
from http.client import HTTPException
from urllib.parse import urlencode
from urllib.request import urlopen

TIMEOUT_SECONDS = 20


def find_gate_error(url: str, query: str) -> str | None:
    try:
        with urlopen(f"{url.rstrip('/')}/api/v1/query?{urlencode({'query': query})}", timeout=TIMEOUT_SECONDS) as file:
            response = json.load(file)
    except (OSError, HTTPException, ValueError) as error:
        return f"The query failed: {error}"
    match response:
        case {"warnings": [warning, *_]}:
            return f"The result may be incomplete: {warning}"
        case {"status": "success", "data": {"resultType": "vector", "result": []}}:
            return "The query returned no sample."
        case {"status": "success", "data": {"resultType": "vector", "result": list(samples)}}:
            errors = [f"{item['metric']} is {item['value'][1]}, not 1" for item in samples if item["value"][1] != "1"]
            return "; ".join(errors) or None
        case _:
            return "The response is not a successful instant vector."


if __name__ == "__main__":
    sys.exit(find_gate_error(*sys.argv[1:]))
