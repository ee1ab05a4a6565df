"""CSV, Parquet and workbooks, split into cells and written again."""
