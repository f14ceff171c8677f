"""Generated cases for `verify`: small programs, what happens to their slots, and what they must do."""
