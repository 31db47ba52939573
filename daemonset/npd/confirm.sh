#!/bin/sh
# Usage: confirm.sh PAUSE_SECONDS cgwatch check --only=REASON --output=line ...
#
# node-problem-detector takes exit status 1 for a fault, and keeps that answer until its next run. So exit 1 only if
# two looks, a pause apart, both name the fault. Python also exits 1 when it cannot start; that becomes 2, unknown.
pause=$1
shift
for argument; do
    case $argument in --only=*) reason=${argument#--only=} ;; esac
done

# Returns only if the look names the fault.
look() {
    line=$("$@")
    status=$?
    case $status:$line in
    "1:$reason"[:\ ]*) return ;;
    0:OK*) echo "$line" && exit 0 ;;
    2:?*) echo "$line" && exit 2 ;;
    *) echo "Unknown: cgwatch gave no answer (exit status $status)" && exit 2 ;;
    esac
}

look "$@"
sleep "$pause"
look "$@"
echo "$line"
exit 1
