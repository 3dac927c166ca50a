"""The market side of an agent: bars, features, accounts, brokers and architectures."""
