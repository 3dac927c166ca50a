"""The rule from actions to orders, the `Broker` interface and the account."""

from trajectory.orders.rule import OrderRule, default_rule

__all__ = ["OrderRule", "default_rule"]
