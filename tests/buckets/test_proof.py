"""A capture leaves the spool only on an answer that shows its object to be in the bucket."""

import json

import pytest

from evalshift_otel import flush_captures, stats
from tests.buckets.agent import ask
from tests.buckets.servers import backlog, until


def s3(status, code):
    return status, f"<Error><Code>{code}</Code></Error>".encode()


def gcs(status, reason, message):
    error = {"code": status, "message": message, "errors": [{"reason": reason, "message": message}]}
    return status, json.dumps({"error": error}).encode(), ("Content-Type", "application/json")


def azure(status, code):
    return status, b"", ("x-ms-error-code", code)


PAGE = 200, b"<html>Sign in to use this network.</html>"
POLICY = gcs(412, "orgPolicyConstraintFailed", "Request violates an OrgPolicy constraint.")
PROOFS = {
    "s3 precondition": s3(412, "PreconditionFailed"),
    "gcs precondition": gcs(
        412, "conditionNotMet", "At least one of the pre-conditions you specified did not hold."
    ),
    "gcs create-only role": gcs(403, "forbidden", "Caller does not have storage.objects.delete access."),
    "gcs retention": gcs(403, "retentionPolicyNotMet", "Object is subject to the bucket's retention policy."),
    "azure exists": azure(409, "BlobAlreadyExists"),
    "azure precondition": azure(412, "ConditionNotMet"),
    "azure legal hold": azure(409, "BlobImmutableDueToLegalHold"),
    "azure create-only role": azure(403, "UnauthorizedBlobOverwrite"),
}
NO_PROOFS = {
    "s3 gateway's 412": 412,
    "s3 gateway's page": PAGE,
    "s3 web framework's page": (*PAGE, ("ETag", 'W/"29-x"')),
    "s3 empty success": 204,
    "s3 race": s3(409, "ConditionalRequestConflict"),
    "gcs gateway's 412": 412,
    "gcs gateway's page": PAGE,
    "gcs empty success": (200, b"{}"),
    "gcs policy": POLICY,
    "gcs policy as a precondition": gcs(
        412, "conditionNotMet", "Request violates constraint 'constraints/gcp.restrictNonCmekServices'"
    ),
    "gcs neither permission": gcs(403, "forbidden", "Missing storage.objects.create, storage.objects.delete"),
    "azure gateway's 412": 412,
    "azure gateway's page": PAGE,
    "azure container going": azure(409, "ContainerBeingDeleted"),
    "azure other conflict": azure(409, "BlobOverwritten"),
}


@pytest.mark.parametrize("case", PROOFS)
def test_an_answer_that_the_object_is_there_ends_its_upload(new_bucket, case):
    bucket = new_bucket(case.split()[0])
    bucket.proxy.fail(PROOFS[case])
    ask("there already")
    assert flush_captures(30)
    for request in bucket.proxy.seen:
        assert "ifGenerationMatch=0" in request.path or request.headers["If-None-Match"] == "*"
    assert (len(bucket.proxy.seen), backlog(bucket.uri)[1]) == (3, 0)  # The toolset, the capture, the counts.


@pytest.mark.parametrize("case", NO_PROOFS)
def test_after_any_other_answer_the_capture_waits_and_is_sent_again(new_bucket, case):
    bucket = new_bucket(case.split()[0])
    bucket.proxy.fail(NO_PROOFS[case])
    ask("kept")
    until(lambda: len(bucket.proxy.seen) > 1)
    assert not flush_captures(0.05)
    bucket.proxy.answer = None
    assert flush_captures(30)
    assert (bucket.questions(), stats()["lost"]) == (["kept"], {})


def test_a_policy_of_cloud_storage_is_one_warning_with_the_fix(new_bucket, caplog):
    new_bucket("gcs").proxy.fail(POLICY)
    ask("kept")
    assert not flush_captures()
    [warning] = caplog.messages
    assert "under a policy (HTTP 412). Check the organization's constraints" in warning
