"""Whether a device computes what the reference does."""

from .checklist import CHECKS, Check
from .examination import checks_for, examine

__all__ = ["CHECKS", "Check", "checks_for", "examine"]
