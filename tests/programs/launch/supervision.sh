#!/usr/bin/env bash
# How mpiexec treats a job that is slow, stopped or over. Each case judges by the order of events:
# a fault leaves it waiting in vain. The cases run side by side, as they mostly sleep.
# usage: supervision.sh HELLO OBSTACLE WAY CASE...
# WAY is local, or in slurm-lab ssh or srun, which put the ranks on node1.
# shellcheck disable=SC2016,SC2029,SC2317 # quoting for other shells is deliberate; cases are called by name
set -Eeuo pipefail
readonly HELLO=$1 OBSTACLE=$2 WAY=$3
# Only mpiexec gets the short time-out.
export FERRULE_PEER_TIMEOUT=2
MPIEXEC=(mpiexec --timeout 280 -genv FERRULE_PEER_TIMEOUT 60)

if [[ $WAY == srun && -z ${SLURM_JOB_ID-} ]]; then FERRULE_SSH=false exec salloc --quiet -N2 "$0" "$@"; fi
if [[ $WAY == local ]]; then
  there() { "$@"; }
else
  MPIEXEC+=(-host node1)
  # Without `exit`, `ps` would take over the shell's children, and it dies of their SIGCHLD.
  there() { ssh node1 "${*@Q}; exit" </dev/null; }
fi

die() { echo "$WAY, ${PWD##*/}, lines ${BASH_LINENO[*]}: $*" >&2; exit 1; }
await() {
  until "$@" &>/dev/null; do
    ((SECONDS < 200)) || die "waited in vain for: $*"
    sleep 0.05
  done
}

# For the ranks, which run it as `./await FILE...`.
write_await() {
  echo '#!/bin/bash
    for file; do until [[ -e $file ]]; do ((SECONDS < 200)) && sleep 0.05 || exit; done; done' >await
  chmod +x await
}

# Starts mpiexec in a process group of its own, as an interactive shell does.
start() { set -m; env --default-signal "${MPIEXEC[@]}" "$@" <&0 & job=$!; set +m; }
ends_with() {
  local status=0
  await is_gone "$job"
  wait "$job" || status=$?
  ((status == $1)) || die "status $status, not $1"
}

states() { ps -o state= -p "$*" | tr -d ' \nZ' || true; }
states_there() { there ps -o state= -p "$*" | tr -d ' \nZ' || true; }
is_gone() { [[ -z $(states "$@") ]]; }
is_stopped() { [[ $(states "$1") == T ]]; }
# These take files that hold process ids.
are_gone() { [[ -z $(states_there "$(cat "$@" | xargs)") ]]; }
are_stopped() { [[ $(states_there "$(cat "$@" | xargs)") =~ ^T{$#}$ ]]; }
are_running() { [[ $(states_there "$(cat "$@" | xargs)") =~ ^[^T]{$#}$ ]]; }
await_filled() { for file; do await test -s "$file"; done; }
signal() { there kill "-$1" "$(<"$2")"; }

# Makes whoever opens the file wait, until `kill "$holder"`.
hold() {
  rm -f lease.log
  "$OBSTACLE" lease "$1" >lease.log & holder=$!
  await grep held lease.log
}

output_through_a_filter() {
  local filtered='echo result > >(sleep 1.5; cat)'
  "${MPIEXEC[@]}" -n 1 bash -c "$filtered" >plain & job=$!
  script -qec "${MPIEXEC[*]} -n 1 bash -c '$filtered'" /dev/null </dev/null >terminal
  ends_with 0
  [[ $(<plain) == result && $(<terminal) == result* ]] || die "$(cat plain terminal)"
}

background_work_outlives_the_job() {
  echo 'echo $PPID >agent; nohup sh -c "./await go; touch done.$1" >/dev/null 2>&1 &' >post
  "${MPIEXEC[@]}" -n 1 sh post plain
  script -qec "${MPIEXEC[*]} -n 1 sh post terminal" /dev/null </dev/null
  # With control groups, Slurm would kill it at the end of its step.
  [[ $WAY != srun ]] || ! are_gone agent || die "the step has ended"
  touch go
  ./await done.plain done.terminal
  await are_gone agent
}

# Rank 0 ends well at once, and leaves one process with its output and one without.
a_failure_kills_background_work() {
  local leave='echo $$ >rank; sleep 300 & echo $! >loud; sleep 300 >/dev/null 2>&1 & echo $! >quiet' how
  local silent='sleep 300 >/dev/null 2>&1 & echo $! >silent'
  for how in exit:3 INT:130 KILL:137; do
    rm -f rank loud quiet silent go
    start -n 1 sh -c "$leave" : -n 1 sh -c "$silent" : -n 1 sh -c "[ $how != exit:3 ] || { ./await go; exit 3; }"
    await_filled quiet silent
    await are_gone rank
    if [[ $how == exit:3 ]]; then touch go; else kill "-${how%:*}" "$job"; fi
    ends_with "${how#*:}"
    await are_gone loud quiet silent
  done
  start --timeout 1 -n 1 sh -c 'sleep 300 &' 2>err
  ends_with 124
}

ctrl_z_stops_every_rank() {
  local round
  # One rank ignores the signal, and one has ended and left its work to a child.
  start -n 2 sh -c 'echo $$ >pid.$PMI_RANK; exec sleep 300' : -n 1 sh -c 'trap "" TSTP; echo $$ >pid.2; exec sleep 300' \
    : -n 1 sh -c 'sleep 300 & echo $! >pid.3'
  await_filled pid.{0..3}
  for round in 1 2 3; do
    kill -TSTP -- "-$job"
    await is_stopped "$job"
    await are_stopped pid.*
    kill -CONT -- "-$job"
    await are_running pid.*
  done
  kill "$job"
  ends_with 143
  # These come at any point of the start, and the second before mpiexec has acted on the first.
  for round in 0 2 5 10 20 50; do
    start -n 4 "$HELLO" >out
    sleep "${round}e-3"
    { kill -TSTP -- "-$job" && sleep 0.01 && kill -STOP -- "-$job" && kill -CONT -- "-$job"; } 2>/dev/null || true
    ends_with 0
  done
}

a_slow_file_server_kills_nothing() {
  local file
  # The first is read before the ranks are forked. Only `exec` opens the second.
  for file in program interpreter; do
    cp "$HELLO" program && cp "$(command -v env)" interpreter
    printf '#!%s sh\nexec ./program\n' "$PWD/interpreter" >script && chmod +x script
    hold "$file"
    start -n 1 ./script : -n 1 ./program >out
    await grep awaited lease.log
    kill -TSTP "$job"
    await is_stopped "$job"
    kill -CONT "$job"
    [[ $WAY == local ]] || sleep $((FERRULE_PEER_TIMEOUT + 1))
    kill "$holder"
    ends_with 0
    grep -q 'rank 1 of 2' out || die "$(<out)"
    hold "$file"
    start -n 1 ./script : -n 1 ./program
    await grep awaited lease.log
    kill -INT "$job"
    ends_with 130
    kill "$holder"
    await is_gone "$holder"
  done
}

a_slow_agent_kills_nothing() {
  mkdir bin
  printf '#!/bin/sh\n./await go; PATH=${PATH#*:} exec "${0##*/}" "$@"\n' | tee bin/ssh >bin/srun
  chmod +x bin/*
  FERRULE_SSH=ssh PATH=$PWD/bin:$PATH start -n 2 "$HELLO" >out 2>err
  await grep 'still waiting for node1' err
  touch go
  ends_with 0
}

# Starts a job whose stream $1 goes to a pipe that nobody reads before the file `read` exists.
start_unread() {
  rm -f pipe read && mkfifo pipe
  { ./await read && cat >received; } <pipe & reader=$!
  if [[ $1 == 1 ]]; then start "${@:2}" >pipe 2>other; else start "${@:2}" 2>pipe >other; fi
}

a_slow_reader_stalls_only_writers() {
  local stream
  for stream in 1 2; do
    rm -f begun written met.*
    # Rank 0 fills the pipes and never reads its input. All ranks then need PMI and the other stream.
    start_unread "$stream" -n 2 bash -c 'exec 90>&$1 91>&$((3 - $1)) 2>/dev/null
      trap "echo signalled >&91" USR1
      if [ $PMI_RANK = 0 ]; then
        (trap "" USR1; seq 30000; touch begun; seq 30001 1000000; touch written) >&90 &
      fi
      ./await begun; "$0" >&91; touch met.$PMI_RANK
      until [ -e written ]; do sleep 0.05; done' "$HELLO" "$stream" < <(yes || true)
    await test -e met.0 -a -e met.1
    await grep 'rank 0 of 2' other
    await grep 'rank 1 of 2' other
    kill -USR1 "$job"
    await grep signalled other
    [[ ! -e written ]] || die "mpiexec took 7 MB that it could not print"
    touch read
    ends_with 0
    wait "$reader"
    seq 1000000 | cmp received
  done
}

a_slow_reader_delays_no_ending() {
  start_unread 1 -n 1 sh -c 'echo $$ >pid; seq 30000; touch begun; exec yes' : -n 1 sh -c './await begun; exit 3'
  await grep 'exited with status 3' other
  are_gone pid || die "rank 0 lives on"
  touch read
  ends_with 3
  wait "$reader"
  head -n 30000 received | cmp - <(seq 30000)
  start_unread 2 --timeout 1 -n 2 sh -c 'yes >&2'
  ends_with 124
  touch read
  wait "$reader"
}

# The pause is longer than the time for which an unfinished line is held.
a_slow_reader_gets_whole_lines() {
  start_unread 1 -n 3 seq -f '%0999.0f' 2000
  sleep 6
  touch read
  ends_with 0
  wait "$reader"
  sort received | cmp - <(seq -f '%0999.0f' 2000 | sed 'p;p')
}

streams_that_do_not_block_lose_nothing() {
  local program=(cat)
  # A local rank reads our descriptor itself.
  [[ $WAY != local ]] || program=(seq 300000)
  "$OBSTACLE" nonblocking "${MPIEXEC[@]}" -n 1 "${program[@]}" < <(sleep 0.2; seq 300000 || true) 2>err |
    { sleep 0.5 && cat; } | cmp - <(seq 300000)
}

# Each stop is longer than the time-out for peers.
a_suspension_kills_nothing() {
  local pause=$((FERRULE_PEER_TIMEOUT + 1))
  start -n 2 sh -c 'echo $$ >rank.$PMI_RANK; echo $PPID >agent; ./await go; exec "$0"' "$HELLO" >out
  await_filled rank.{0,1} agent
  kill -STOP "$job" && sleep "$pause" && kill -CONT "$job"
  local helper
  helper=$(pgrep -P "$job")
  kill -TSTP "$job" "$helper" && kill -STOP "$job" "$helper" && signal STOP agent && signal STOP rank.1
  sleep "$pause"
  signal CONT rank.1 && signal CONT agent && kill -CONT "$helper" "$job"
  touch go
  ends_with 0
  rm go agent
  start -n 1 sh -c 'echo $PPID >agent; ./await go'
  await_filled agent
  signal STOP agent && sleep "$pause" && signal CONT agent
  touch go
  ends_with 0
}

time_spent_stopped_does_not_count() {
  start --timeout 15 -n 1 sh -c 'touch up; ./await go'
  ./await up
  kill -STOP "$job" && sleep 16 && kill -CONT "$job"
  touch go
  ends_with 0
}

# The output is more than a pipe holds, and less than would stall the rank.
a_finished_job_s_output_outlasts_its_time_limit() {
  start_unread 1 --timeout 12 -n 1 sh -c 'seq 30000; touch written'
  ./await written && sleep 16 && touch read
  ends_with 0
  wait "$reader"
  seq 30000 | cmp received
}

# Rank 1 is stopped in MPI_Init's fence, and rank 0 arrives late there.
a_stopped_or_late_rank_is_waited_for() {
  start -n 1 sh -c './await go; exec "$0"' "$HELLO" : -n 1 sh -c 'echo $$ >pid; exec "$0"' "$HELLO" >out
  await_filled pid
  signal STOP pid && touch go && sleep $((FERRULE_PEER_TIMEOUT + 1)) && signal CONT pid
  ends_with 0
}

slurm_suspends_a_job() {
  local id
  id=$(sbatch --parsable -N2 -o log --wrap "mpiexec -ppn 1 sh -c 'touch up.\$PMI_RANK; ./await go; exec $HELLO'; echo \$? >status")
  ./await up.{0,1}
  scontrol suspend "$id" && sleep $((FERRULE_PEER_TIMEOUT + 4)) && scontrol resume "$id"
  touch go
  await_filled status
  [[ $(<status) == 0 ]] || die "$(<log)"
}

cases=()
for case in "${@:4}"; do
  mkdir "$case"
  (cd "$case"; write_await; trap 'die "$BASH_COMMAND failed"' ERR; "$case") &
  cases+=($!)
done
status=0
for case in "${cases[@]}"; do wait "$case" || status=1; done
exit $status
