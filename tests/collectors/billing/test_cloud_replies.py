"""A cloud's spoilt reply ends in a result or a clear error, and a bill is never stored in part.

With FUZZ_SCALE over 1, every field of every source's replies is spoilt in turn, for some minutes.
"""

import copy
import os
import re
from random import Random

import pytest

from gpuledger.collectors.billing import gcp_bigquery
from gpuledger.models.errors import GpuledgerError
from support import cloud_replies
from support.cloud import stored_rows
from support.cloud_replies import SOURCES, as_sent, role_keys
from support.loopback import Loopback, Reply
from support.scenario import Scenario, moment

SEED, SCALE = os.environ.get("FUZZ_SEED", "1"), int(os.environ.get("FUZZ_SCALE", "1"))
MISSING = object()
MARCH = "metadata/BILLING_PERIOD=2026-03/cur-Manifest.json"
MARCH_PART = "data/BILLING_PERIOD=2026-03/cur-1.csv"


@pytest.fixture
def serve(aws_keys, monkeypatch):
    """Sets up the source `cloud`, and gives its replies for the test to change."""
    from google.auth.credentials import AnonymousCredentials

    monkeypatch.setattr("google.auth.default", lambda scopes: (AnonymousCredentials(), None))
    monkeypatch.setattr(gcp_bigquery, "_QUERY_SECONDS", 1)
    with Loopback() as server:

        def serve(scenario, source):
            settings, replies, name_of = source()

            def answer(request):
                reply = replies.get(name_of(request))
                return Reply("", 404) if reply is None else as_sent(reply)

            server.route("*", answer)
            scenario.settings(
                f'[sources.cloud]\ntype = "{source.__name__}"\nendpoint_url = "{server.url}"\n'
                + settings
            )
            return replies

        serve.server = server
        yield serve


def with_value(document, path, value):
    tree = parent = copy.deepcopy(document.tree)
    for step in path[:-1]:
        parent = parent[step]
    if value is MISSING:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return document.as_bytes(tree)


def paths_in(tree):
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield (key,)
            yield from ((key, *path) for path in paths_in(tree[key]))


def spoilt_replies(source, random):
    documents = {name: each for name, each in source()[1].items() if not isinstance(each, bytes)}
    if SCALE > 1:
        for name, document in documents.items():
            for path in paths_in(document.tree):
                for value in (MISSING, None, random.choice(["x", -1, 0.5, True, [1], {"a": 1}])):
                    yield name, with_value(document, path, value)
    for _ in range(3 * SCALE - 2):
        name = random.choice(list(documents))
        yield name, documents[name].mutated(random)


def lines_by_month(scenario):
    return dict(stored_rows(scenario, "select month, count(*) from bill_lines group by month"))


@pytest.mark.parametrize("source", SOURCES if SCALE > 1 else [cloud_replies.gcp_prices])
def test_a_spoilt_reply_ends_in_a_result_or_a_clear_error(serve, tmp_path, source):
    is_bill = source.__name__.endswith("bills")
    for number, (name, spoilt) in enumerate(spoilt_replies(source, Random(SEED))):
        if is_bill or not number:  # the others gather in one home, for one build
            scenario = Scenario(tmp_path / str(number))
        serve(scenario, source)[name] = spoilt
        try:
            scenario.collect("cloud", moment(1440 * (number + 1)))
        except GpuledgerError as error:
            message = str(error)
        else:
            message = ""
        assert "unexpectedly" not in message, (name, spoilt[:2000])
        assert "secret" not in message
        lists_one_part = re.fullmatch(rb'\{"dataFiles": \["[^"]*"\]\}', spoilt)
        whole = {1, 2} if lists_one_part else {2}
        assert set(lines_by_month(scenario).values()) <= whole, (name, spoilt[:2000])
    if SCALE > 1 and not is_bill:
        scenario.build()


@pytest.mark.parametrize(
    ("name", "path", "value", "message"),
    [
        (MARCH, ("dataFiles", 1), None, "is not a readable manifest"),
        (MARCH, ("dataFiles",), None, "is not a readable manifest"),
        (MARCH_PART, None, b"<html>", "is no bill"),
    ],
)
def test_a_month_that_is_refused_does_not_hold_up_the_others(
    serve, scenario, name, path, value, message
):
    replies = serve(scenario, cloud_replies.aws_bills)
    replies[name] = with_value(replies[name], path, value) if path else value
    with pytest.raises(GpuledgerError, match=message):
        scenario.collect("cloud")
    assert lines_by_month(scenario) == {"2026-02": 2}
    if not path:
        serve(scenario, cloud_replies.aws_bills)
        scenario.collect("cloud")
        assert lines_by_month(scenario) == {"2026-02": 2, "2026-03": 2}


def test_a_part_that_comes_empty_is_not_taken_for_an_emptied_one(serve, scenario):
    serve(scenario, cloud_replies.aws_bills)
    serve.server.route("/bills/cur/" + MARCH_PART, b"")
    with pytest.raises(GpuledgerError, match="came as 0 bytes"):
        scenario.collect("cloud")
    assert lines_by_month(scenario) == {"2026-02": 2}


@pytest.mark.parametrize(
    ("source", "name", "path", "value", "message"),
    [
        ("gcp_bills", "month", ("schema", "fields", 2, "name"), "x", r"for p\.d\.t is not in"),
        ("gcp_bills", "count", ("rows",), [], "sent 0 of 1 rows"),
        ("gcp_bills", "t", ("schema",), None, r"for p\.d\.t is not in"),
        ("gcp_bills", "count", ("rows", 0, "f", 2, "v"), "3", "sent 2 of 3 rows"),
        ("gcp_prices", "skus", ("nextPageToken",), "again", "same page twice"),
    ],
)
def test_what_cannot_be_whole_is_not_stored(serve, scenario, source, name, path, value, message):
    replies = serve(scenario, getattr(cloud_replies, source))
    replies[name] = with_value(replies[name], path, value)
    with pytest.raises(GpuledgerError, match=message):
        scenario.collect("cloud")
    assert not scenario.home.index_file.exists()


def test_one_spoilt_call_costs_only_its_own_rows_and_a_roles_keys_are_renewed(serve, scenario):
    replies = serve(scenario, cloud_replies.aws_inventory)
    ids = ("Events", 0, "CloudTrailEvent", "serviceEventDetails", "instanceIdSet")
    replies["LookupEvents"] = with_value(replies["LookupEvents"], ids, "i-2")
    serve.server.next_replies("*", role_keys("ASIAEXPIRED", "2020-01-01T00:00:00Z").as_bytes())
    with pytest.raises(GpuledgerError, match=r"the spot interruptions of .* not in the form"):
        scenario.collect("cloud", moment(90))
    assert stored_rows(scenario, "select resource_id from spot_interruptions") == [("i-1",)]
    signers = [each.headers["Authorization"].split("/")[0] for each in serve.server.requests]
    assert [each.rpartition("=")[2] for each in signers] == ["testing"] * 2 + ["ASIAFIRST"] * 4
