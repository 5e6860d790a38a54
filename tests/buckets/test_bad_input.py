import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalshift_otel import ObjectStoreSink, SinkConfigurationError, configure, flush_captures, stats
from evalshift_otel_exporters.sinks.buckets.uri import parse
from tests.buckets.agent import ask
from tests.support.processes import python

MALFORMED = {
    "": "known scheme",
    "hunter2": "known scheme",
    "hunter2://bucket": "known scheme",
    '"s3://bucket/hunter2"': "known scheme",
    "https://hunter2.s3.amazonaws.com/prefix": "known scheme",
    "AccountName=a;AccountKey=hunter2==": "known scheme",
    "s3://key:hunter2@bucket/prefix": "credentials",
    "az://account/container?sig=hunter2": "credentials",
    "s3://": "no bucket",
    "gs:///hunter2": "no bucket",
    "s3://hunter2:9000/bucket": "no host or port",
    "az://hunter2": "no container",
    "az://hunter2.blob.core.windows.net/container": "no domain",
    "s3://bucket/hunter2#x": "'#'",
    "s3://bucket/hunter2\nx": "unprintable",
    "s3://bucket/hunter2\udcff": "unprintable",
    "s3://bucket/hunter2/../x": "'..'",
    "s3://bucket/" + "hunter2" * 101: "700 bytes",
}


@pytest.mark.parametrize(
    "make", [ObjectStoreSink, lambda uri: configure(sink=uri)], ids=["sink", "configure"]
)
@pytest.mark.parametrize("uri", MALFORMED, ids=lambda uri: ascii(uri[:40]))
def test_a_malformed_uri_raises_with_the_cause_and_is_never_quoted(make, uri):
    with pytest.raises(SinkConfigurationError) as raised:
        make(uri)
    assert MALFORMED[uri] in str(raised.value)
    assert "hunter2" not in str(raised.value)
    assert raised.value.__context__ is None


@pytest.mark.parametrize(
    ("uri", "store"),
    [
        ("s3://bucket", ("s3", "", "bucket", "")),
        (" S3://Old_Bucket/Team/Prod/\r\n", ("s3", "", "Old_Bucket", "Team/Prod")),
        ("GS://My.Bucket//Prod", ("gs", "", "my.bucket", "Prod")),
        ("az://Account/Container", ("az", "account", "container", "")),
        ("az://account/container/a b/ü/", ("az", "account", "container", "a b/ü")),
    ],
)
def test_a_uri_is_read_as_people_type_it(uri, store):
    assert parse(uri) == store


@given(st.sampled_from(["s3://", "gs://", "az://a/"]), st.text("ab/ .-%;ü#?@\t", max_size=12))
def test_a_uri_that_we_accept_names_the_place_that_the_cli_reads(start, rest):
    cli = pytest.importorskip("evalshift_cli.captures.store_uri")
    try:
        ours = parse(f"{start}b{rest}")
    except SinkConfigurationError:
        return
    theirs = cli.parse_store_uri(f"{start}b{rest}")
    assert (ours.bucket, ours.prefix) == (theirs.container or theirs.bucket, theirs.prefix)


def test_a_malformed_variable_is_one_error_and_no_capture(monkeypatch, caplog, tmp_path):
    monkeypatch.setenv("EVALSHIFT_CAPTURE_STORE", "s3://key:hunter2@bucket")
    assert [ask("one"), ask("two")] == ["one", "two"]
    [record] = caplog.records
    assert record.levelno == logging.ERROR
    assert "EVALSHIFT_CAPTURE_STORE" in record.getMessage()
    assert "hunter2" not in record.getMessage()
    assert stats()["lost"] == {"bad_store": 2}
    assert not flush_captures()
    assert not (tmp_path / ".evalshift").exists()


def test_a_malformed_variable_is_logged_at_start_up_and_only_with_capture_on():
    source, store = "import tests.buckets.agent", {"EVALSHIFT_CAPTURE_STORE": "bucket"}
    assert python(source, **store).stderr.count("EVALSHIFT_CAPTURE_STORE cannot be used") == 1
    assert python(source, **store, EVALSHIFT_CAPTURE=None).stderr == ""


@pytest.mark.parametrize(
    ("uri", "module", "extra"),
    [
        ("s3://hunter2", "boto3", "s3"),
        ("gs://hunter2", "google.cloud.storage", "gcs"),
        ("az://account/hunter2", "azure.identity", "azure"),
    ],
)
def test_a_missing_extra_is_named(uri, module, extra, tmp_path):
    source = f"""
        import sys
        sys.modules[{module!r}] = None
        from evalshift_otel import SinkConfigurationError, configure
        from tests.buckets.agent import ask_many
        try:
            configure(sink={uri!r})
        except SinkConfigurationError as error:
            print(error)
        ask_many(2)
    """
    result = python(source, EVALSHIFT_CAPTURE_STORE=uri)
    [logged] = result.stderr.splitlines()
    assert f"pip install '.[{extra}]'" in result.stdout
    assert result.stdout.strip() in logged
    assert "hunter2" not in logged
    assert not (tmp_path / ".evalshift").exists()
