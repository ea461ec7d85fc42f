"""A plain HTTP client, which shares no code with the gateway under test."""

import json
from urllib.request import ProxyHandler, Request, build_opener

from tests.support.process import WAIT_S


class Client:
    """Calls a gateway with one token. An error status raises `HTTPError`."""

    def __init__(self, url, token):
        self.url = url
        self.token = token

    def text(self, method, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        request = Request(self.url + path, data, headers, method=method)
        with build_opener(ProxyHandler({})).open(request, timeout=WAIT_S) as response:
            return response.read().decode()

    def call(self, method, path, body=None):
        return json.loads(self.text(method, path, body) or "null")

    def get(self, path):
        return self.call("GET", path)

    def post(self, path, **body):
        return self.call("POST", path, body or None)

    def events(self, handoff_id):
        """The frames of a handoff that has ended."""
        lines = self.text("GET", f"/v1/handoffs/{handoff_id}/events").split("\n")
        return [json.loads(line[5:]) for line in lines if line.startswith("data:")]
