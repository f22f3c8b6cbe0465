"""The database: its tables, its transactions, and the little that differs between engines."""
