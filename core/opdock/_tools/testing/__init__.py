"""The suites that `opdock.testing` offers, and the seeded cases behind them."""
