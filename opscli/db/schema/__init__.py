"""`db tables` and `db describe`, and the catalog behind them."""
