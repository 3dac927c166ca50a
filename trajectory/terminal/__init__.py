"""The MetaTrader 5 terminal: history download, and live trading through the simulator's `Broker` interface."""
