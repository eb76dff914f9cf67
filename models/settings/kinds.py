"""Which runs are interactive, and which are services."""

from typing import Literal

from gpuledger.models.settings.base import Patterns, Section


class KindRule(Section):
    kind: Literal["training", "interactive", "inference"]
    job_name: Patterns = ()
    user: Patterns = ()
    run_team: Patterns = ()


# They follow the user's rules, which can therefore overrule them.
BUILT_IN_KIND_RULES = (
    KindRule(
        kind="interactive",
        job_name=(
            "*jupyter*",
            "*notebook*",
            "bash",
            "sh",
            "zsh",
            "interactive",
            "*vscode*",
            "code-server*",
            "sys/dashboard/*",
        ),
    ),
    KindRule(kind="inference", job_name=("serve", "serve[-_]*", "*[-_]serve", "*serving*")),
)
