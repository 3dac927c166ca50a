"""Walk-forward evaluation and settings search, with their folds, jobs, cache and runners."""

from experts.evaluate.plan import Plan
from experts.evaluate.tuning import SearchPlan, search_settings
from experts.evaluate.walk_forward import evaluate

__all__ = ["Plan", "SearchPlan", "evaluate", "search_settings"]
