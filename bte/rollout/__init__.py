"""Playing episodes in compiled programs, and replaying stored ones."""
