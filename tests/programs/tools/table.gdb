# Defines `table`, which prints MPIR_proctable.
define table
  set language c
  set $rank = 0
  while $rank < MPIR_proctable_size
    set $entry = MPIR_proctable[$rank]
    printf "entry %d %s %d %s\n", $rank, $entry.host_name, $entry.pid, $entry.executable_name
    set $rank = $rank + 1
  end
end
