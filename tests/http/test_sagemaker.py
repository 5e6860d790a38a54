"""SageMaker's replies are not read, since each container has a format of its own."""

import json

import boto3

from evalshift_otel import stats
from fake_llm import Canned


def test_a_chat_with_sagemaker_is_counted_and_its_reply_left_alone(llm, instrumented):
    llm.script.append(Canned(body={"generated_text": "Here."}))
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    runtime = boto3.client("sagemaker-runtime", "us-east-1", endpoint_url=llm, **keys)
    body = json.dumps({"messages": [{"role": "user", "content": "Where is my parcel?"}]})
    reply = runtime.invoke_endpoint(EndpointName="llama", Body=body)
    assert json.load(reply["Body"]) == {"generated_text": "Here."}
    assert stats()["lost"] == {"unsupported_endpoint": 1}
