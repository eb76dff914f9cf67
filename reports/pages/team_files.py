"""File names for the teams' pages, safe on any system whatever the team is called."""

import hashlib
import re
import unicodedata
from urllib.parse import quote

TEAM_FOLDER = "team-pages"


def team_file_stem(team: str) -> str:
    """The digest keeps apart teams that differ only in case, punctuation or script."""
    latin = unicodedata.normalize("NFKD", team).encode("ascii", "ignore").decode().lower()
    slug = "-".join(re.findall("[a-z0-9]+", latin))[:40].rstrip("-") or "team"
    return f"{TEAM_FOLDER}/{slug}-{hashlib.sha256(team.encode()).hexdigest()[:8]}"


def run_fragment(attempt_key: str) -> str:
    """What follows a team page's address to open one run on it."""
    return f"#run={quote(attempt_key)}"


def is_team_file(name: str) -> bool:
    return bool(re.fullmatch(r"[a-z0-9-]+-[0-9a-f]{8}\.(html|pdf)", name))
