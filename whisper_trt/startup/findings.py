"""What one check found."""

from dataclasses import dataclass, replace
from enum import StrEnum


class Severity(StrEnum):
    OK = "ok"
    NOTE = "note"  # Nothing is wrong, but a choice was made for the user.
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True)
class Finding:
    check: str
    status: Severity
    found: str
    fix: str = ""

    @property
    def failed(self) -> bool:
        return self.status is Severity.FAILED

    @property
    def message(self) -> str:
        return f"{self.found} {self.fix}".strip()

    def tolerated(self, consequence: str) -> "Finding":
        """A failure becomes a warning, for something that this run can do without."""
        return replace(self, status=Severity.WARNING, found=f"{self.found} {consequence}") if self.failed else self
