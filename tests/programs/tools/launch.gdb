# Starts mpiexec as a parallel debugger does, and has ./attach take a rank while all are held.
starti
set language c
set var MPIR_being_debugged = 1
break MPIR_Breakpoint
continue
printf "state %d\n", MPIR_debug_state
pipe table | tee table
shell ./attach
continue
