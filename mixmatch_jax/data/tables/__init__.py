"""Users' tables: `open_table` reads them for every command, and `write_table` writes them."""
