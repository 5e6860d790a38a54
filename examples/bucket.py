"""Send captures to a bucket, and lose none while the bucket is away.

Needs no key and no network: it starts moto, a stand-in for S3, on loopback.

    pip install '.[s3]' 'moto[server]'
    python examples/bucket.py
"""

import logging
import os
import tempfile

import boto3
from moto.server import ThreadedMotoServer

from evalshift_otel import capture, configure, flush_captures, record_model_call
from offline import OFFLINE


@capture.tool
def lookup_order(order_id: str) -> dict:
    """Look up an order by id."""
    return {"order_id": order_id, "status": "shipped"}


@capture.agent(suite="support", tools=[lookup_order])
def support(order_id):
    question = f"Where is order {order_id}?"
    request = {"name": "lookup_order", "arguments": {"order_id": order_id}}
    record_model_call(model_id="gpt-4o-mini", input=question, output="", requested_tool_calls=[request])
    answer = f"Order {order_id} has {lookup_order(order_id)['status']}."
    record_model_call(model_id="gpt-4o-mini", input=question, output=answer, requested_tool_calls=[])
    return answer


def serve(port):
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    return server


def main(folder):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = serve(port=0)
    port = server.get_host_and_port()[1]
    endpoint = f"http://127.0.0.1:{port}"
    os.environ.update(OFFLINE, EVALSHIFT_CAPTURE="1", EVALSHIFT_DIR=folder, AWS_ENDPOINT_URL_S3=endpoint)
    s3 = boto3.client("s3", endpoint_url=endpoint)
    s3.create_bucket(Bucket="captures")
    configure(sink="s3://captures/prod")  # Or set EVALSHIFT_CAPTURE_STORE.

    server.stop()
    print("The bucket is unreachable, and the agent answers all the same:")
    for order_id in ("A-1", "A-2", "A-3"):
        print(" ", support(order_id))
    print("Everything is in the bucket:", flush_captures(timeout=1))

    server = serve(port)
    print("\nThe bucket is back.")
    stored = flush_captures(timeout=30)
    print("Everything is in the bucket:", stored)
    for item in s3.list_objects_v2(Bucket="captures")["Contents"]:
        print(" ", item["Key"])
    server.stop()
    return 0 if stored else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        raise SystemExit(main(folder))
