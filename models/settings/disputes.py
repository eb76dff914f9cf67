"""An objection to a run's verdict. Once approved, it is read as one more override."""

import re
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, StringConstraints, ValidationError

from gpuledger.models.categories import CATEGORIES
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.attribution import NewCategory, Override
from gpuledger.models.settings.base import Name, Section

# Below the raw store, so that its backups hold them.
PENDING_FOLDER = Path("data", "disputes")
APPROVED_FOLDER = PENDING_FOLDER / "approved"
REJECTED_FOLDER = PENDING_FOLDER / "rejected"

EXAMPLE_REASON, EXAMPLE_AUTHOR = "why the verdict is wrong", "who says so"
# The team's page applies this too, so it must mean the same in JavaScript.
PLACEHOLDER = (
    rf"^[ -/:-@\[-`{{-~…]*({EXAMPLE_REASON}|{EXAMPLE_AUTHOR}|to ?do|tb[acd]|fixme|n/?a|none|test|"
    r"x+|asdf|foo|placeholder|change ?me|lorem ipsum.*|text|why|who|"
    r"(your |my |the )?(reason|name|author|approver)( here)?)?[ -/:-@\[-`{-~…]*$|^<[^<>]*>$"
)
MOST_CHARACTERS = 1000
_DISPUTED = [name for name, each in CATEGORIES.items() if each.is_waste and each.may_be_overridden]


def _in_own_words(text: str) -> str:
    if re.search(PLACEHOLDER, text, re.IGNORECASE):
        raise ValueError("it is empty or placeholder text. Write your own words")
    return text


OwnWords = Annotated[
    str,
    AfterValidator(lambda text: " ".join(text.split())),
    StringConstraints(max_length=MOST_CHARACTERS),
    AfterValidator(_in_own_words),
]


class Dispute(Section):
    run: Name
    """An attempt key, once it is filed."""
    reason: OwnWords
    author: OwnWords
    category: NewCategory = "productive"


class Decided(Dispute):
    decided_by: OwnWords
    decided_at: datetime


class Approved(Decided):
    expires: date

    def as_override(self) -> Override:
        return Override(
            reason=self.reason,
            author=f"{self.author}, approved by {self.decided_by}",
            expires=self.expires,
            category=self.category,
            only_categories=tuple(_DISPUTED),
            run_id=(self.run,),
        )


AnyDispute = TypeVar("AnyDispute", bound=Dispute)


def read_dispute(path: Path, kind: type[AnyDispute]) -> AnyDispute:
    try:
        return kind.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise GpuledgerError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValidationError as error:
        raise GpuledgerError(f"{path} is not a valid dispute. {problems_of(error)}") from None


def problems_of(error: ValidationError) -> str:
    return " ".join(
        "".join(f"`{part}`: " for part in problem["loc"])
        + f"{problem['msg'].removeprefix('Value error, ')}."
        for problem in error.errors()
    )


def approved_overrides(home_folder: Path) -> tuple[Override, ...]:
    """The oldest first, so that a new one renumbers none."""
    paths = sorted((home_folder / APPROVED_FOLDER).glob("[!.]*.json"))
    approved = [read_dispute(path, Approved) for path in paths]
    approved.sort(key=lambda each: each.decided_at.timestamp())
    return tuple(each.as_override() for each in approved)
