#!/bin/sh
# Loads one object with libbpf, all of it at once.
/runner </script
poweroff -f
