"""What the tests of all packages share: sample files in `paths`, and fixtures, which conftest.py loads."""
