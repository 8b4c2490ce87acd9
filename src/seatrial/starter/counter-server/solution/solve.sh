#!/bin/bash
cat >/app/server.py <<'PYTHON'
import json
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

counts = Counter()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        counts[self.path] += 1
        self.do_GET()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"count": counts[self.path]}).encode())


HTTPServer(("127.0.0.1", 8080), Handler).serve_forever()
PYTHON
python /app/server.py &
until (: </dev/tcp/127.0.0.1/8080) 2>/dev/null; do sleep 0.05; done
