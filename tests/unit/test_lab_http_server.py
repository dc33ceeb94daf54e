"""The lab's HTTP server serves only complete requests."""

import socket

import pytest

from tests.lab.http_server import Server


@pytest.mark.parametrize(("body", "expected_bodies"), [(b"", []), (b"ab", []), (b"abcd", [b"abcd"])])
def test_request_with_truncated_body_is_discarded(body, expected_bodies):
    bodies = []
    server = Server(lambda request: bodies.append(request.body), [])
    try:
        with socket.create_connection(server.server_address, timeout=30) as client:
            client.sendall(b"POST / HTTP/1.1\r\nContent-Length: 4\r\n\r\n" + body)
            client.shutdown(socket.SHUT_WR)
            client.recv(1)  # Returns when the server has closed the connection.
    finally:
        server.stop()

    assert bodies == expected_bodies
