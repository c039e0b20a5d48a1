# Turns the tables of IMB or OSU into lines of "CELL MICROSECONDS [CROSSING]...". A rate becomes the time of one message.
BEGIN { column = 2 }
/^# crossing / { crossings = crossings " " $3 }
/^# Benchmarking / { table = "/" $3; mode = "" }
/MODE: / { mode = "/" tolower($NF) }
/^# Size/ { is_rate = /MB\/s/; has_size = 1; column = /Pure Comm/ ? 4 : 2 }
/^# (Avg Latency|Overall)/ { column = /Pure Comm/ ? 3 : 1 }
/#repetitions/ {
    has_size = /#bytes/
    column = 0
    for (i = 1; i <= NF; i++) if ($i ~ /^t(_max|_pure)?\[usec\]$/) column = i
    for (i = 1; i <= NF && !column; i++) if ($i ~ /^t_avg/) column = i
}
$1 ~ /^[0-9.]+$/ && column && $column + 0 > 0 {
    rows[++count] = name table mode (has_size ? ":" $1 : "") " " (is_rate ? $1 / $column : $column)
}
END { for (i = 1; i <= count; i++) print rows[i] crossings }
