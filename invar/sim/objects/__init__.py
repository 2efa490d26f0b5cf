"""Objects for a table: built-in household ones, and meshes from files."""
