"""Why one kernel's code is slower than another's: name the suspects, edit each out, and time the edits."""
