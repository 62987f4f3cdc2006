import json
import os
import time
from http.client import HTTPConnection

server = HTTPConnection(os.environ["INFERENCE_SERVER_HOST"], int(os.environ["INFERENCE_SERVER_PORT"]))
start = time.perf_counter()
server.request("HEAD", "/")
status = server.getresponse().status
milliseconds = round(1000 * (time.perf_counter() - start), 1)
print(json.dumps({"metrics": {"status": status, "latency_ms": milliseconds}}))
