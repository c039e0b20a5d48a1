#!/usr/bin/env bash
# Launcher cases that need two nodes. usage, on node0 of slurm-lab: lab.sh CASE HELLO FAIL
# shellcheck disable=SC2016,SC2029,SC2094 # quoting for other shells is deliberate; data is only read
set -euo pipefail
readonly HELLO=$2 FAIL=$3

die() { echo "$*" >&2; exit 1; }

# Runs a command, and checks its exit status and that its output, sorted, matches a pattern.
expect() {
  local wanted=$1 pattern=$2 status=0 output
  output=$("${@:3}" 2>&1 | sort | paste -sd '|') || status=$?
  # shellcheck disable=SC2053 # they are patterns
  [[ $status == $wanted && $output == $pattern ]] || die "${*:3}: status $status: $output"
}

hello_on_both() { expect 0 'rank 0 of 4*|rank 1*node0*|rank 2*node1*|rank 3*node1*' "$@" "$HELLO"; }
hello_by_ssh() { hello_on_both mpiexec -hosts node0:2,node1:2 "$@"; }
on_both() { bash -c "$1" - 0 && ssh node1 "bash -c ${1@Q} - 1"; }
milliseconds() { echo $((${EPOCHREALTIME/./} / 1000)); }

# The lab's nodes have process ids of their own, so these see only this test's processes.
leftovers() { on_both 'ps -eo stat,comm | grep -E "^[^Z]\S* +(fail|mpiexec|sleep|srun)$"; ls -A /dev/shm'; }
leaves_nothing() {
  local deadline=$((SECONDS + 10))
  until [[ -z $(leftovers) ]]; do ((SECONDS < deadline)) || die "left over: $(leftovers)"; done
}

# Starts a job that never ends, through the given words, and sets $job once it is under way.
start_endless() {
  rm -f out && touch out
  "$@" sh -c 'echo $PPID >"agent.$PMI_RANK"; sleep 600 & "$0" never; exit' "$FAIL" >out 2>err &
  job=$!
  until grep -q 'last words' out; do kill -0 $job; sleep 0.02; done
}

# The same without MPI. It waits until mpiexec can watch node1.
start_silent() {
  rm -f agent.1
  mpiexec -hosts node0,node1 sh -c 'echo $PPID >"agent.$PMI_RANK"; exec sleep 600' 2>err &
  job=$!
  until [[ -s agent.1 ]] && ss -Htnop | grep -q "mpiexec.*keepalive"; do kill -0 $job; sleep 0.02; done
}

ends_with() {
  local status=0
  wait "$job" || status=$?
  # shellcheck disable=SC2053 # they are patterns
  [[ $status != 0 && $(<err) == $1 && $(wc -l <err) -le 1 ]] || die "status $status: $(<err)"
  leaves_nothing
}

remote() {
  local odd='a b "c" $HOME `d` '\''e\ *'
  [[ $(ODD=$odd mpiexec -host node1 sh -c 'printf "%s|%s|%s" "$1" "$ODD" "$PWD"' - "$odd") == "$odd|$odd|$PWD" ]]
  head -c 3000000 /dev/urandom >data
  mpiexec -host node1 cat <data | cmp data
  salloc --quiet -N2 mpiexec -host node1 cat <data | cmp data
  expect 0 '0 node0|1 node1|2 node0' mpiexec -hosts node0:2,node1:2 --map-by node -n 3 sh -c 'echo $PMI_RANK $(hostname)'
  expect 1 'mpiexec: cannot reach node7: *no such node*' mpiexec -hosts node0,node7 "$HELLO"
  expect 127 'mpiexec: cannot run "absent" on node1: no such program' mpiexec -host node1 absent
  printf '#!/bin/sh\necho Welcome; echo to the cluster >&2; exec ssh "$@"\n' >chatty && chmod +x chatty
  hello_by_ssh -launcher-exec ./chatty
  printf 'node%s slots=32\r\n' 0 1 >hostfile
  for node in node0 node1; do
    expect 0 'rank 0 of 64*' ssh $node "cd ${PWD@Q} && mpirun --mca btl ^openib -n 64 -hostfile hostfile ${HELLO@Q}"
  done
}

slurm() {
  for pmi in pmi2 pmix none; do hello_on_both srun --mpi=$pmi -N2 --ntasks-per-node=2; done
  FERRULE_SSH=false hello_on_both salloc --quiet -N2 --ntasks-per-node=2 mpiexec
  expect 0 'rank 0 of 1,*' salloc --quiet -N2 -n4 "$HELLO"
  expect 0 'rank 0 of 1,*' srun -n1 "$HELLO"
  FERRULE_PMI_LIBRARY=absent.so expect 15 '*Add --mpi=pmi2 or --mpi=pmix to srun*' srun -n2 "$HELLO"
  for pmi in pmi2 pmix none; do
    if timeout 20 srun --mpi=$pmi -N2 --ntasks-per-node=2 "$FAIL" abort &>out || (($? == 124)); then die "$pmi: $(<out)"; fi
    grep -q 'rank 1 on node0.*MPI_Abort' out || die "$pmi: $(<out)"
  done
  leaves_nothing
}

# Kills a seeded rank at a seeded moment, from before MPI_Init to the midst of collectives.
kills() {
  local round victim delay took slowest=0
  RANDOM=1
  for ((round = 0; round < 200; round++)); do
    victim=$((RANDOM % 4)) delay=$((RANDOM % 60))e-3
    expect 137 "*mpiexec: rank $victim on node$((victim / 2)) was killed by SIGKILL (Killed)" \
      mpiexec -hosts node0:2,node1:2 bash -c '
        if ((PMI_RANK == $1)); then (sleep "$2"; echo "${EPOCHREALTIME/./}" >killed; kill -9 $$) & fi
        exec "$0" never >/dev/null' "$FAIL" $victim $delay
    took=$(($(milliseconds) - $(<killed) / 1000))
    slowest=$((took > slowest ? took : slowest))
    [[ -z $(leftovers) ]] || die "round $round left: $(leftovers)"
  done
  echo "the slowest job ended $slowest ms after its kill"
}

launcher_deaths() {
  start_endless mpiexec -hosts node0,node1
  kill -9 $job
  ends_with ''
  start_endless mpiexec -hosts node0,node1
  ssh node1 kill -9 "$(<agent.1)"
  ends_with 'mpiexec: lost node1: *'
  start_endless salloc --quiet -N2 mpiexec -n 2 -ppn 1
  kill -9 "$(<agent.0)"
  leaves_nothing
  export FERRULE_PEER_TIMEOUT=2
  # A node that vanishes sends nothing, and its kernel answers nothing. No rank here would notice.
  start_silent
  ssh node1 "kill -STOP $(<agent.1); ip link set eth0 down"
  wait $job || true
  ssh node1 "ip link set eth0 up; kill -CONT $(<agent.1)"
  ends_with 'mpiexec: lost node1: no answer for 2 s*'
  # The agent notices the same of mpiexec's node.
  start_silent
  kill -STOP $job && ip link set eth0 down
  while ssh node1 pgrep -x sleep >/dev/null; do sleep 0.1; done
  ip link set eth0 up && kill -CONT $job
  ends_with 'mpiexec: lost node1: *lost mpiexec: no answer for 2 s*'
  # The lab's ssh does not use the network, so here it is the ranks that notice.
  start_endless mpiexec -hosts node0,node1
  ssh node1 ip link set eth0 down
  ends_with 'mpiexec: rank ? on node?: *lost rank*'
}

networks() {
  on_both 'ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0'
  FERRULE_INTERFACES=docker0,eth0 hello_by_ssh
  # Each node has this network to itself, so calls to the other's address get no answer.
  on_both 'ip link add dead0 up type veth peer name dead1; ip link set dead1 up
           ip address add "10.99.0.1$1/24" dev dead0'
  FERRULE_INTERFACES=dead0,eth0 hello_by_ssh
  FERRULE_PEER_TIMEOUT=2 FERRULE_INTERFACES=dead0 \
    expect '[1-9]*' 'mpiexec: rank*lost rank*no answer in 2*' mpiexec -hosts node0,node1 "$HELLO"
  FERRULE_PORT_RANGE=50000-50001 hello_by_ssh
  FERRULE_PORT_RANGE=50000 expect 15 '*FERRULE_PORT_RANGE is taken*' mpiexec -n 2 "$HELLO"
  on_both 'hostname "node$1-unlisted"'
  hello_on_both mpiexec -hosts localhost:2,node1:2
  printf '127.0.1.1 node%s-unlisted\n' 0 1 >>/etc/hosts
  hello_on_both mpiexec -hosts localhost:2,node1:2
  on_both 'ip link delete docker0; ip link delete dead0; ip -4 address flush dev eth0
           ip address add "fd00::1$1/64" dev eth0 nodad'
  hello_on_both mpiexec -hosts localhost:2,node1:2
  ip link delete eth0
  mount -o remount,size=4k /dev/shm
  for transport in shm tcp; do FERRULE_TRANSPORTS=$transport expect 0 'rank 0 of 3*' mpiexec -n 3 "$HELLO"; done
}

"$1"
