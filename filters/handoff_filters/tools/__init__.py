"""For people who write rules: importing, trying, scoring and explaining them."""

from handoff_filters.tools.examples import failed_examples
from handoff_filters.tools.explanation import explain
from handoff_filters.tools.gitleaks import convert
from handoff_filters.tools.scoring import Score

__all__ = ["Score", "convert", "explain", "failed_examples"]
