import re
from pathlib import Path

REPORTS = Path(__file__).parents[2] / "reports"


def test_only_the_queries_folder_of_reports_runs_sql():
    runs_sql = re.compile(r"\bfetch_(rows|value)\b|\.(execute|sql)\(")
    folders = {
        path.relative_to(REPORTS).parts[0]
        for path in REPORTS.rglob("*.py")
        if runs_sql.search(path.read_text())
    }
    assert folders == {"queries"}
