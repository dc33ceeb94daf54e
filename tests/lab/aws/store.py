"""S3, which is moto's own, with its conditional writes made atomic."""

import threading
from urllib.parse import parse_qs, unquote, urlsplit

from moto.moto_server.werkzeug_app import create_backend_app
from moto.s3.models import s3_backends

from ..calls import Call
from .responses import ACCOUNT, REGION


class Store:
    def __init__(self):
        self._app = create_backend_app("s3")
        self._lock = threading.Lock()

    @property
    def _backend(self):
        return s3_backends[ACCOUNT]["aws"]

    def reset(self):
        with self._lock:
            self._backend.reset()

    def put(self, url, content):
        """Write `s3://bucket/key`, creating the bucket if it does not exist."""
        bucket, key = _split_url(url)
        with self._lock:
            if bucket not in self._backend.buckets:
                self._backend.create_bucket(bucket, REGION)
            self._backend.put_object(bucket, key, content.encode() if isinstance(content, str) else content)

    def get(self, url):
        """The object's bytes, or None."""
        with self._lock:
            stored_object = self._backend.get_object(*_split_url(url))
            return stored_object and stored_object.value

    def read_files(self, url="s3://"):
        """Every object under a prefix, by the rest of its URL."""
        with self._lock:
            urls = [f"s3://{name}/{key}" for name, bucket in self._backend.buckets.items() for key in bucket.keys]
        prefix = url if url.endswith("/") else f"{url}/"
        contents = {
            object_url.removeprefix(prefix): self.get(object_url)
            for object_url in sorted(urls)
            if object_url.startswith(prefix)
        }
        return {name: content for name, content in contents.items() if content is not None}

    def serve(self, request):
        with self._lock:
            reply = self._app.test_client().open(
                request.path, method=request.command, headers=list(request.headers.items()), data=request.body
            )
            return reply.status_code, dict(reply.headers), reply.get_data()


def _split_url(url):
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


def parse_call(request):
    url = urlsplit(request.path)
    bucket, key = _split_url(unquote(url.path[1:]))
    query = parse_qs(url.query, keep_blank_values=True)
    if "list-type" in query:
        action = "ListObjectsV2"
    elif "delete" in query:
        action = "DeleteObjects"
    else:
        part = next((name.title() for name in ("encryption", "location", "acl") if name in query), "")
        action = f"{request.command.title()}{'Object' if key else 'Bucket'}{part}"
    params = {
        "Bucket": bucket,
        "Key": key,
        "Body": request.body,
        "IfMatch": request.headers.get("If-Match"),
        "IfNoneMatch": request.headers.get("If-None-Match"),
    }
    return Call("s3", action, params, request.command not in ("GET", "HEAD"), key)
