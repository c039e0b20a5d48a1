#!/usr/bin/env bash
# Which processes become tasks of a step. usage, on node0 of slurm-lab: slurm.sh CASE HELLO
# shellcheck disable=SC2016 # quoting for other shells is deliberate
set -euo pipefail
[[ -e hello ]] || cp "$2" hello
export HOME=$PWD SHELL=/bin/bash

# Runs a command, and checks the sizes of the worlds that its ranks report, in ascending order.
worlds() {
  local output sizes
  output=$("${@:2}" 2>&1) || true
  sizes=$(grep -aoE 'rank [0-9]+ of [0-9]+' <<<"$output" | cut -d ' ' -f 4 | sort -n | xargs) || true
  [[ $sizes == "$1" ]] || { echo "${*:2}: worlds of '$sizes', not '$1': $output" >&2; exit 1; }
}

# Runs a command on a terminal. Given a line too, it types that at the first prompt.
on_terminal() {
  rm -f shown keys && mkfifo keys
  timeout 60 script -qfec "$1" shown <keys &
  {
    if (($# > 1)); then
      until grep -aqs '[#$] $' shown; do kill -0 $! && sleep 0.05 || return; done
      echo "$2; exit"
    fi
    wait $!
  } >keys
}

shells() {
  printf '#!/bin/sh\ntimeout 50 ./hello\nexit\n' >wrapper && chmod +x wrapper
  local steps='./hello; srun --overlap -n3 ./hello; srun --overlap --mpi=pmi2 -n2 ./wrapper'
  worlds '1 2 2 3 3 3' on_terminal 'salloc -Q -N2 -n4' "$steps"
  worlds '1 2 2 3 3 3' salloc -Q -N2 -n4 bash -c "$steps"
  for pmi in none pmi2 pmix; do
    worlds '1 1 2 2 3 3 3' on_terminal "srun --mpi=$pmi -N2 -n4 --pty bash" "./wrapper; $steps"
    worlds 3 on_terminal "srun --mpi=$pmi -n3 --pty ./wrapper"
  done
  worlds '1 1 1' on_terminal 'srun --mpi=pmi2 -n1 --pty sh' './hello; ./hello; srun --overlap ./hello'
  worlds 1 on_terminal 'srun -N1 -n2 --pty bash' 'while (($(pgrep -cP $PPID) > 1)); do :; done; exec ./hello'
  worlds 2 on_terminal 'srun -n2 --pty ./hello'
  worlds 2 on_terminal 'srun -n2 --pty bash -ic "./hello; exit"'
}

steps() {
  printf '#!/bin/sh\n./hello\nsrun -n2 ./hello\n' >script
  printf '0 ./hello\n1-2 sh -c ./hello\n' >programs
  for pmi in none pmi2 pmix; do
    # The script inherits the variables of the step that submits it.
    srun --mpi=$pmi -n3 sh -c '[ $SLURM_PROCID != 1 ] || sbatch -Q -W -n2 -o "out.$0" script' $pmi &
  done
  wait
  for pmi in none pmi2 pmix; do worlds '1 2 2' cat out.$pmi; done
  salloc -Q -N2 --ntasks-per-node=4 bash "$0" in_job "$1"
}

in_job() {
  local ended=(sh -c 'line=$(./hello) && echo "$line"')
  for pmi in none pmi2 pmix; do
    worlds '3 3 3' srun --mpi=$pmi -n3 --multi-prog programs
    worlds '3 3 3' srun --mpi=$pmi -n3 --preserve-env ./hello
    for outer in pmi2 pmix; do
      worlds '3 3 3' srun --mpi=$outer -N1 -n1 srun --overlap --mpi=$pmi -N2 -n3 -w 'node[0-1]' ./hello
    done
    worlds '3 3 3' mpiexec -n 1 srun --overlap --mpi=$pmi -n3 ./hello
    worlds '3 3 3' srun --mpi=$pmi -N1 -n1 mpiexec -host localhost -n 3 ./hello
  done
  # Slurm 22.05's pmi2 serves one program, and never ends the fence of a heterogeneous step.
  for pmi in none pmix; do
    worlds '2 2 2 2' srun --mpi=$pmi -n2 sh -c './hello && ./hello'
    # With pmix, its srun sometimes never exits after such a step, even one of `true`. So a rank is
    # counted only if it has ended well, and srun is not waited for beyond that.
    worlds '3 3 3' env -u SLURM_NTASKS_PER_NODE timeout -s KILL 30 \
      srun --mpi=$pmi -N1 -n1 "${ended[@]}" : -N1 -n2 "${ended[@]}"
  done
  # A launcher that offers no protocol.
  worlds '' srun -N1 -n1 sh -c 'OMPI_COMM_WORLD_SIZE=2 ./hello; exit'
}

# Needs the launchers of MPICH and Open MPI, in HYDRA and MPIRUN.
foreign() {
  for pmi in none pmi2 pmix; do
    local first=(srun "--mpi=$pmi" -n2 sh -c '[ $SLURM_PROCID != 0 ] || "$@"' -)
    worlds '3 3 3' "${first[@]}" "$HYDRA" -launcher fork -n 3 ./hello
    worlds '3 3 3' "${first[@]}" "$MPIRUN" --allow-run-as-root --oversubscribe -n 3 ./hello
  done
  worlds '3 3 3' "$HYDRA" -n 1 srun -n3 ./hello
  worlds '3 3 3' "$HYDRA" -n 1 srun --mpi=pmi2 -n3 ./hello
  worlds '3 3 3' "$MPIRUN" --allow-run-as-root -n 1 srun -n3 ./hello
  worlds '3 3 3' "$HYDRA" -n 1 "$MPIRUN" --allow-run-as-root --oversubscribe -n 3 ./hello
  worlds '3 3 3' salloc -Q -N2 -n3 "$HYDRA" ./hello
}

"$1" "$2"
