"""Collects a gateway's spans by OpenTelemetry's protobuf definitions, while a traced client makes one call.

Usage: traced_call.py COMMAND..., which starts a gateway that prints its port. Prints what was collected.
"""

import base64
import json
import os
import re
import subprocess
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

from google.protobuf import json_format
from opentelemetry import propagate
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider

exports = []


def with_binary_ids(members):
    """OTLP's one departure from protobuf's JSON is that ids are hex."""
    for name in members.keys() & {"traceId", "spanId", "parentSpanId"}:
        members[name] = base64.b64encode(bytes.fromhex(members[name])).decode()
    return members


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])), object_hook=with_binary_ids)
        if (self.path, self.headers["Content-Type"]) == ("/v1/traces", "application/json"):
            exports.append(json_format.ParseDict(body, ExportTraceServiceRequest()))
        self.send_response(200)
        self.end_headers()


def call_with_span(port):
    with TracerProvider().get_tracer("client").start_as_current_span("tools/call echo") as span:
        meta = {}
        propagate.inject(meta)
        params = {"name": "echo", "arguments": {"text": "hello"}, "_meta": meta}
        body = json.dumps({"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": params}).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{port}/mcp", body, {"Content-Type": "application/json"})
        urllib.request.urlopen(request, timeout=30).read()
    return span.get_span_context()


def attributes(holder):
    return {attribute.key: attribute.value.string_value for attribute in holder.attributes}


collector = HTTPServer(("127.0.0.1", 0), Collector)
threading.Thread(target=collector.serve_forever, daemon=True).start()
environment = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}"}
with subprocess.Popen(sys.argv[1:], env=environment, stdout=subprocess.PIPE, stdin=subprocess.PIPE) as gateway:
    client = call_with_span(re.search(rb"port (\d+)", gateway.stdout.readline())[1].decode())
    gateway.communicate(timeout=30)

[[resource]] = [export.resource_spans for export in exports]
spans = [
    {
        "name": span.name,
        "kind": span.SpanKind.Name(span.kind),
        "isInClientsTrace": int.from_bytes(span.trace_id, "big") == client.trace_id,
        "isClientsChild": int.from_bytes(span.parent_span_id, "big") == client.span_id,
        "startSeconds": span.start_time_unix_nano / 1e9,
        "attributes": attributes(span),
    }
    for span in resource.scope_spans[0].spans
]
print(json.dumps({"resource": attributes(resource.resource), "spans": spans}))
