"""A month's report, delivered to a real SMTP server and to moto."""

import json
import shutil
import socket
from collections import Counter
from datetime import UTC, date, datetime
from email import message_from_bytes, policy

import dagster as dg
import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from gpuledger.pipelines import deliveries
from gpuledger.pipelines.close.closing import close_month
from gpuledger.pipelines.definitions import definitions_for
from gpuledger.pipelines.orchestration import common
from gpuledger.pipelines.report import write_report
from gpuledger.reports.pages.team_files import team_file_stem
from support.scenario import Scenario

MARCH, PASSWORD = "2026-03", "hunter2-secret"
HOSTILE = "../<b>é</b>\nBcc: thief@example.com ${MAIL_PASSWORD}"
ENCODED = "=?utf-8?q?finance?="
TEAMS = ("ml1", "ml[1]", HOSTILE, ENCODED)
FINANCE_FILES = ("report.pdf", "chargeback.csv", "journal.csv")


class MailServer:
    def __init__(self):
        self.received, self.refused = [], set()

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refused:
            return "450 Try again later"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = message_from_bytes(envelope.content, policy=policy.default)
        self.received += [(address.partition("@")[0], message) for address in envelope.rcpt_tos]
        return "250 OK"

    def take(self):
        taken, self.received = self.received, []
        return taken

    def delivery(self, *names, teams=None, more=""):
        to = ",".join(f"{name}@example.com" for name in names)
        url = f"mailto://ledger:${{MAIL_PASSWORD}}@127.0.0.1:{self.port}"
        lines = ["[[report.deliveries]]", f'url = "{url}?from=ledger@example.com&to={to}"', more]
        return "\n".join([*lines, f"teams = {json.dumps(teams)}" if teams else "", ""])


@pytest.fixture
def mail(monkeypatch):
    def logs_in(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == PASSWORD.encode(), handled=False)

    monkeypatch.setenv("MAIL_PASSWORD", PASSWORD)
    server = MailServer()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        server.port = probe.getsockname()[1]
    options = {"authenticator": logs_in, "auth_require_tls": False, "server_hostname": "localhost"}
    controller = Controller(server, "127.0.0.1", server.port, ready_timeout=60, **options)
    controller.start()
    yield server
    controller.stop()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("delivery"))
    scenario.machine(hours=1, gpus=len(TEAMS))
    for gpu, team in enumerate(TEAMS):
        scenario.run(f"run-of-team-{gpu}", 0, 60, team=team, gpu_indices=gpu)
    scenario.analyze()
    scenario.draft = write_report(scenario.home, MARCH, scenario.folder.parent / "draft")
    return scenario


@pytest.fixture
def home(built):
    """Nothing has been sent from it."""
    (built.home.data / "deliveries.json").unlink(missing_ok=True)
    built.messages.warnings.clear()
    return built


def deliver_draft(home):
    return deliveries.deliver_report(home.home, home.draft, home.messages)


def attachments(message):
    return {
        each.get_filename(): each.get_payload(decode=True) for each in message.iter_attachments()
    }


def text_of(message):
    return message.get_body(["plain"]).get_content()


def files(folder, names):
    return {name.rpartition("/")[2]: (folder / name).read_bytes() for name in names}


def page_names(team):
    return [f"{team_file_stem(team)}.{extension}" for extension in ("html", "pdf")]


def test_each_team_gets_its_own_page_and_its_name_stays_text(home, mail):
    leads = [mail.delivery(f"lead{n}", teams=[team]) for n, team in enumerate(TEAMS)]
    home.settings("".join(leads) + mail.delivery("stranger", teams=["ML1", "ml"]))

    assert deliver_draft(home).failure is None

    received = mail.take()
    assert [name for name, _ in received] == [f"lead{n}" for n in range(len(TEAMS))]
    for number, (team, (_, message)) in enumerate(zip(TEAMS, received, strict=True)):
        attached = attachments(message)
        assert attached == files(home.draft.path.parent, page_names(team))
        page = next(iter(attached.values())).decode()
        assert [n for n in range(len(TEAMS)) if f"run-of-team-{n}" in page] == [number]
        for text in (message["Subject"], text_of(message)):
            assert f"team {' '.join(team.split())}" in text.replace("\N{ZERO WIDTH SPACE}", "")
            assert PASSWORD not in text
        assert message["Bcc"] is None
        assert message.get_body(["html"]) is None or "<b>" not in (
            message.get_body(["html"]).get_content()
        )
    assert len(home.messages.warnings) == 2
    assert "'ML1', which has no page" in home.messages.warnings[0]


def test_a_failure_is_reported_and_only_what_failed_is_sent_again(home, mail, aws):
    home.settings(
        '[[report.deliveries]]\nurl = "s3://reports/gpu/"\nteams = "*"\n'
        + mail.delivery("cfo", "clerk")
        + mail.delivery("lead", teams=["ml*"])
    )
    mail.refused.add("clerk@example.com")

    failure = deliver_draft(home).failure

    assert "Delivery 2, the finance copy to clerk@example.com, failed" in failure
    assert "NoSuchBucket" in failure
    assert Counter(name for name, _ in mail.take()) == {"cfo": 1, "lead": 2}

    mail.refused.clear()
    s3 = aws.client("s3")
    s3.create_bucket(Bucket="reports")
    s3.put_bucket_versioning(Bucket="reports", VersioningConfiguration={"Status": "Enabled"})
    assert deliver_draft(home).failure is None
    assert deliver_draft(home).sent == 0

    assert [name for name, _ in mail.take()] == ["clerk"]
    pages = [f"{MARCH}/{name}" for team in TEAMS for name in page_names(team)]
    versions = s3.list_object_versions(Bucket="reports")["Versions"]
    assert sorted(each["Key"] for each in versions) == sorted(f"gpu/{name}" for name in pages)
    stored = s3.get_object(Bucket="reports", Key=f"gpu/{pages[0]}")
    assert stored["ContentType"] == "text/html"
    assert stored["Body"].read() == (home.draft.path.parent / page_names("ml1")[0]).read_bytes()
    assert PASSWORD not in failure + (home.home.data / "deliveries.json").read_text()


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("", "TARGET is not set"),
        ("mailto://ledger:wrong-secret@127.0.0.1:{port}?from=a@example.com", "did not take it"),
        ("s3://key:wrong-secret@reports", "s3://bucket/prefix"),
        ("nonsense://wrong-secret", "does not understand"),
        ("gotify://127.0.0.1:{port}/wrong-secret", "takes no attachments"),
    ],
)
def test_a_bad_url_is_named_without_its_secret(home, mail, monkeypatch, value, cause):
    monkeypatch.setenv("TARGET", value.format(port=mail.port))
    home.settings('[[report.deliveries]]\nurl = "${TARGET}"\n' + mail.delivery("cfo"))

    failure = deliver_draft(home).failure

    assert cause in failure
    assert "wrong-secret" not in failure
    assert [name for name, _ in mail.take()] == ["cfo"]


@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [
        ("", [], "no [[report.deliveries]]"),
        ('url = "mailto://ledger:secret@127.0.0.1"', [], "keep the password in the environment"),
        ('url = "s3://reports"\nteams = []', [], "teams"),
        ('url = "s3://reports"', ["--month", MARCH, "--revision", 1], "Leave out --revision"),
    ],
)
def test_a_mistake_is_refused(home, settings, options, cause):
    home.settings(settings and f"[[report.deliveries]]\n{settings}")
    done = home.command("report", "--deliver", *options)
    assert done.returncode == 1
    assert cause in done.stderr


def test_a_damaged_log_sends_nothing(home, mail):
    home.settings(mail.delivery("cfo"))
    (home.home.data / "deliveries.json").write_text('{"sent": [')
    assert "deliveries.json is damaged" in home.command("report", "--deliver").stderr
    assert mail.take() == []


def test_a_preview_does_not_use_up_the_months_draft(home):
    days = date(2026, 3, 31), date(2026, 4, 1), date(2026, 4, 9)
    editions = [deliveries._edition(home.home, MARCH, None, day) for day in days]
    assert editions == ["draft of 2026-03-31", "draft", "draft"]


def test_the_command_and_the_monthly_job_send_each_revision_once(
    home, scenario, mail, aws, monkeypatch
):
    shutil.copytree(home.home.folder, scenario.home.folder)  # since it will be closed
    scenario.settings(
        mail.delivery("cfo")
        + mail.delivery("books", more="drafts = false")
        + '[[report.deliveries]]\nurl = "s3://reports"'
    )
    s3, folder = aws.client("s3"), scenario.home.reports / MARCH
    s3.create_bucket(Bucket="reports")
    definitions = definitions_for(scenario.home)

    def close():
        close_month(scenario.home, MARCH, scenario.messages, now=datetime(2026, 4, 8, tzinfo=UTC))

    def months_to_run(cursor):
        context = dg.build_sensor_context(cursor=cursor, definitions=definitions)
        tick = definitions.resolve_sensor_def("new_revisions").evaluate_tick(context)
        return [request.partition_key for request in tick.run_requests], tick.cursor

    def received(edition):
        messages = dict(taken := mail.take())
        assert len(messages) == len(taken)
        for message in messages.values():
            assert message["Subject"] == f"GPU spend, March 2026 ({edition})"
            assert tuple(attachments(message)) == FINANCE_FILES
            assert attachments(message)["journal.csv"] == (folder / "journal.csv").read_bytes()
        keys = [each["Key"] for each in s3.list_objects_v2(Bucket="reports")["Contents"]]
        assert sorted(keys) == sorted(f"{MARCH}/{name}" for name in FINANCE_FILES)
        assert s3.head_object(Bucket="reports", Key=keys[0])["Metadata"] == {"edition": edition}
        return {name: text_of(message) for name, message in messages.items()}

    scenario.build()
    done = scenario.command("report", "--deliver")
    assert "2026-03, draft: 2 sent now, 0 sent before." in done.stdout, done.stderr
    assert "Delivery 2 takes no drafts" in done.stderr
    (text,) = received("draft").values()
    assert "Do not post this journal" in text
    months, cursor = months_to_run(None)
    assert months == []

    close()
    months, cursor = months_to_run(cursor)
    assert months == [MARCH]
    assert months_to_run(cursor)[0] == []
    mail.refused.add("books@example.com")
    monkeypatch.setattr(common, "FIRST_WAIT_SECONDS", 0)
    monkeypatch.setattr(common, "RETRIES", 1)
    quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    result = definitions.resolve_job_def("monthly").execute_in_process(
        quiet, partition_key=MARCH, raise_on_error=False
    )
    assert result.get_failed_step_keys() == {"deliveries"}
    assert any(event.is_step_up_for_retry for event in result.all_events)
    assert list(received("revision 1")) == ["cfo"]
    mail.refused.clear()
    assert "1 sent now, 2 sent before" in scenario.command("report", "--deliver").stdout
    assert "not post" not in received("revision 1")["books"]

    close()
    assert scenario.command("report", "--deliver", "--month", MARCH).returncode == 0
    texts = received("revision 2")
    assert list(texts) == ["cfo", "books"]
    assert "do not post this one" in texts["books"]
