#!/bin/sh
# QEMU under KVM on an AMD host, played by the emulator. With KVM_FAULT set, it prints that and hangs.
case " $* " in
*" -accel kvm "*) ;;
*) exec /usr/bin/qemu-system-x86_64 "$@" ;;
esac
if [ -n "${KVM_FAULT+set}" ]; then
	printf %s "$KVM_FAULT" >&2
	exec sleep 600
fi
previous=
for word; do
	shift
	case $previous in
	-accel) word=tcg ;;
	-cpu) word=$word,vendor=AuthenticAMD ;;
	esac
	previous=$word
	set -- "$@" "$word"
done
exec /usr/bin/qemu-system-x86_64 "$@"
