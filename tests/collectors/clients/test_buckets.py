from datetime import datetime

import pytest

from gpuledger.collectors.clients.buckets import ObjectChangedError, open_bucket
from gpuledger.collectors.collector import Pull
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.sources import AwsAccess


def bucket_at(location, folder, **access):
    pull = Pull("test", None, folder, folder, datetime(2026, 3, 2), print, print)
    return open_bucket(location, AwsAccess(**access), pull)


@pytest.fixture(params=["s3", "folder"])
def bucket_and_put(request, tmp_path, aws):
    if request.param == "s3":
        s3 = aws.client("s3")
        s3.create_bucket(Bucket="bills")
        for key in ["cur/../escape", "cur//etc/escape", "cur/folder/", "cur-other/a/1"]:
            s3.put_object(Bucket="bills", Key=key, Body=b"")
        bucket = bucket_at("s3://bills/cur/", tmp_path, endpoint_url=aws.url)
        return bucket, lambda key, body: s3.put_object(Bucket="bills", Key=f"cur/{key}", Body=body)

    def put(key, body):
        (tmp_path / "copy" / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "copy" / key).write_bytes(body)

    return bucket_at("copy", tmp_path), put


def test_only_the_version_that_was_listed_is_fetched(bucket_and_put, tmp_path):
    bucket, put = bucket_and_put
    put("b/2", b"two")
    put("a/1", b"one")
    assert [(each.key, each.size) for each in bucket.list()] == [("a/1", 3), ("b/2", 3)]
    assert bucket.list("c/") == []
    (listed,) = bucket.list("a/")
    assert bucket.fetch(listed, tmp_path / "to").read_bytes() == b"one"
    put("a/1", b"newer")
    with pytest.raises(ObjectChangedError):
        bucket.fetch(listed, tmp_path / "to")
    assert [path.read_bytes() for path in (tmp_path / "to/a").iterdir()] == [b"one"]


@pytest.mark.parametrize(
    ("location", "access", "message"),
    [
        ("s3://absent/x", {}, "NoSuchBucket"),
        ("s3://bills", {"profile": "nobody"}, r"profile \(nobody\) could not be found"),
        ("s3://bills", {"profile": "nobody", "region": "eu-west-1"}, "could not be found"),
        ("s3://bills", {"region": "no region"}, "Give a region such as"),
        ("s3://", {}, "no such name"),
        ("gs://bills", {}, "Give s3://bucket/prefix or a folder"),
        ("absent", {}, "is not a folder"),
    ],
)
def test_a_wrong_setting_is_named(aws, tmp_path, location, access, message):
    with pytest.raises(GpuledgerError, match=message):
        bucket_at(location, tmp_path, endpoint_url=aws.url, **access).list()
