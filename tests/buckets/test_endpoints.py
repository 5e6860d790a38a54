"""We read the endpoint without the client, and must find what the client will use."""

import os
from pathlib import Path

import boto3
import pytest
from azure.storage.blob import BlobServiceClient

from evalshift_otel_exporters.sinks.buckets.uri import parse
from tests.buckets.servers import Azure

AWS_CONFIG = """
[default]
endpoint_url = http://127.0.0.1:1/
[profile plain]
region = us-east-1
[profile "by service"]
services = local
endpoint_url = http://127.0.0.1:2
[profile ignoring]
ignore_configured_endpoint_urls = True
endpoint_url = http://127.0.0.1:3
[services local]
s3 =
  endpoint_url = http://127.0.0.1:4
"""


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"AWS_PROFILE": "plain"},
        {"AWS_PROFILE": "by service"},
        {"AWS_PROFILE": "ignoring"},
        {"AWS_PROFILE": "with keys"},
        {"AWS_PROFILE": "plain", "AWS_DEFAULT_PROFILE": "by service"},
        {"AWS_PROFILE": "by service", "AWS_ENDPOINT_URL": "http://127.0.0.1:6"},
        {"AWS_ENDPOINT_URL": "http://127.0.0.1:6", "AWS_ENDPOINT_URL_S3": "http://127.0.0.1:7"},
        {"AWS_ENDPOINT_URL": "http://127.0.0.1:6", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "TRUE"},
        {"AWS_CONFIG_FILE": "missing"},
    ],
    ids=str,
)
def test_the_s3_endpoint_is_the_one_that_boto3_takes(settings, monkeypatch):
    Path(os.environ["AWS_CONFIG_FILE"]).write_text(AWS_CONFIG)
    Path("credentials").write_text("[with keys]\nendpoint_url = http://127.0.0.1:5\n")
    for name, value in {"AWS_SHARED_CREDENTIALS_FILE": "credentials", **settings}.items():
        monkeypatch.setenv(name, value)
    theirs = boto3.Session("test", "test", region_name="us-east-1").client("s3").meta.endpoint_url
    assert (parse("s3://bucket").endpoint() or "https://s3.amazonaws.com") == theirs.rstrip("/")


@pytest.mark.parametrize(
    "text",
    [
        f"DefaultEndpointsProtocol=https;AccountName=ours;AccountKey={Azure.KEY};EndpointSuffix=core.windows.net",
        f"accountname=ours;accountkey={Azure.KEY};EndpointSuffix=core.chinacloudapi.cn;",
        f"AccountName=ours;AccountKey={Azure.KEY};BlobEndpoint=https://files.example.com/",
        f"AccountName=ours;AccountKey={Azure.KEY};BlobEndpoint=http://127.0.0.1:1/ours",
        "BlobEndpoint=https://ours.blob.core.usgovcloudapi.net/;SharedAccessSignature=sv=1&sig=x",
        "BlobEndpoint=http://127.0.0.1:1/ours;SharedAccessSignature=sv=1&sig=x",
        "UseDevelopmentStorage=true",
    ],
)
def test_the_azure_endpoint_is_the_clients_and_counts_only_for_its_account(text, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    theirs = BlobServiceClient.from_connection_string(text)
    ours = parse(f"az://{theirs.account_name}/container").endpoint()
    assert (ours or "ours.blob.core.windows.net") == theirs.primary_hostname
    assert parse("az://another/container").endpoint() == ""
