"""SQL over the store: the connection, the views, and the rollups behind them."""
