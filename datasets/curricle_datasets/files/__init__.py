"""Users' own data: reading a file, finding its columns and splitting its rows."""
