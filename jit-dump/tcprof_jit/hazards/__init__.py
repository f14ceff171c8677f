"""What can make a call slow, and the edits that test each suspect."""
