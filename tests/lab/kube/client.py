"""Raw JSON access to Kubernetes, and informers."""

import http.client
import json
import ssl
import threading
import traceback
from urllib.parse import urlencode, urlsplit

import urllib3

from ..http_server import shut_down_socket

_API_GROUPS = {
    "apps/v1": ("deployments", "replicasets", "statefulsets", "daemonsets"),
    "batch/v1": ("jobs",),
    "policy/v1": ("poddisruptionbudgets",),
    "coordination.k8s.io/v1": ("leases",),
    "storage.k8s.io/v1": ("volumeattachments", "storageclasses"),
    "scheduling.k8s.io/v1": ("priorityclasses",),
    "rbac.authorization.k8s.io/v1": ("roles", "rolebindings", "clusterroles", "clusterrolebindings"),
}
CONNECTION_ERRORS = (urllib3.exceptions.HTTPError, http.client.HTTPException, OSError)


class KubernetesError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


def expand_path(path):
    """Expands `nodes/NAME`, `pods` (all namespaces) and `namespaces/NS/pods/NAME`. A full path passes through."""
    if path.startswith("/"):
        return path
    parts = path.split("/")
    resource = parts[2] if parts[0] == "namespaces" and len(parts) > 2 else parts[0]
    group = next((group for group, resources in _API_GROUPS.items() if resource in resources), None)
    return f"/apis/{group}/{path}" if group else f"/api/v1/{path}"


class KubernetesClient:
    def __init__(self, url, certificate, token):
        self.url, self.token = url, token
        self._tls = ssl.create_default_context(cafile=certificate)
        self._pool = urllib3.connection_from_url(url, ssl_context=self._tls, maxsize=8, retries=False, timeout=30)

    def connect(self):
        return http.client.HTTPSConnection(urlsplit(self.url).netloc, context=self._tls)

    def request(self, method, path, body=None, content_type="application/json", **query):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        payload = None if body is None else json.dumps(body)
        reply = self._pool.request(method, f"{expand_path(path)}?{urlencode(query)}", body=payload, headers=headers)
        if reply.status >= 300:
            raise KubernetesError(reply.status, f"{method} {path}: {reply.data.decode()}")
        return reply.json() if "json" in reply.headers.get("Content-Type", "") else reply.data.decode()

    def get(self, path, **query):
        return self.request("GET", path, **query)

    def find(self, path):
        """The object, or None."""
        try:
            return self.get(path)
        except KubernetesError as error:
            if error.status != 404:
                raise
        return None

    def list(self, path, **query):
        return self.get(path, **query)["items"]

    def create(self, path, body):
        return self.request("POST", path, body)

    def patch(self, path, body, kind="merge"):
        return self.request("PATCH", path, body, f"application/{kind}-patch+json")

    def delete(self, path, **options):
        return self.request("DELETE", path, options or None)

    def close(self):
        self._pool.close()


class Informer:
    """All objects of one resource, by `get_object_key`. Listeners get `(old, new)`, with None for an absent one."""

    def __init__(self, kube, resource, errors):
        self._kube, self._resource, self._errors = kube, resource, errors
        self.objects, self.listeners, self.version = {}, [], 0
        self._stopped, self._connection = threading.Event(), None
        threading.Thread(target=self._run, name=f"watch {resource}", daemon=True).start()

    def list_objects(self):
        return list(self.objects.values())

    def stop(self):
        self._stopped.set()
        if self._connection and self._connection.sock:
            shut_down_socket(self._connection.sock)

    def _run(self):
        while not self._stopped.is_set():
            try:
                self._list_and_watch()
            except (*CONNECTION_ERRORS, KubernetesError, json.JSONDecodeError):
                self._stopped.wait(0.2)

    def _list_and_watch(self):
        listing = self._kube.get(self._resource)
        listed = {get_object_key(item): item for item in listing["items"]}
        for name in [*(self.objects.keys() - listed.keys()), *listed]:
            self._store(name, listed.get(name))
        self.version = int(listing["metadata"]["resourceVersion"])
        self._connection = connection = self._kube.connect()
        try:
            path = f"{expand_path(self._resource)}?watch=true&resourceVersion={self.version}"
            connection.request("GET", path, headers={"Authorization": f"Bearer {self._kube.token}"})
            for line in connection.getresponse():
                event = json.loads(line)
                if event.get("type", "ERROR") == "ERROR":
                    raise KubernetesError(410, line)
                self.version = int(event["object"]["metadata"]["resourceVersion"])
                self._store(get_object_key(event["object"]), None if event["type"] == "DELETED" else event["object"])
        finally:
            connection.close()

    def _store(self, name, new):
        old = self.objects.get(name)
        if old and new and old["metadata"]["uid"] != new["metadata"]["uid"]:
            self._store(name, None)
            old = None
        if new:
            self.objects[name] = new
        else:
            self.objects.pop(name, None)
        for listener in list(self.listeners) if old or new else ():
            try:
                listener(old, new)
            except Exception:
                self._errors.append(traceback.format_exc())


def get_object_key(item):
    metadata = item["metadata"]
    return f"{metadata['namespace']}/{metadata['name']}" if "namespace" in metadata else metadata["name"]


def get_condition(item, name):
    return next((entry for entry in item.get("status", {}).get("conditions", []) if entry["type"] == name), {})


def is_ready(item):
    return get_condition(item, "Ready").get("status") == "True"


def is_healthy(pod):
    return is_ready(pod) and "deletionTimestamp" not in pod["metadata"]


def get_controller_reference(pod):
    return next((ref for ref in pod["metadata"].get("ownerReferences", []) if ref.get("controller")), {})


def is_workload(pod):
    """Whether a drain has to evict it."""
    finished = pod["status"].get("phase") in ("Succeeded", "Failed")
    mirror = "kubernetes.io/config.mirror" in pod["metadata"].get("annotations", {})
    return not finished and not mirror and get_controller_reference(pod).get("kind") != "DaemonSet"


def selects_pod(budget, pod):
    selector, labels = budget["spec"].get("selector"), pod["metadata"].get("labels", {})
    if selector is None or budget["metadata"]["namespace"] != pod["metadata"]["namespace"]:
        return False

    def matches_expression(rule):
        is_member = labels.get(rule["key"]) in rule["values"] if "values" in rule else rule["key"] in labels
        return is_member == (rule["operator"] in ("In", "Exists"))

    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        map(matches_expression, selector.get("matchExpressions", []))
    )
