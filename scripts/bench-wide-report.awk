# Reads "MPI ROUND CELL MICROSECONDS". A cell's ratio is the best other MPI's median over Ferrule's, and
# counts only if every MPI has a figure. Each line starts with a key to sort by.
function median(list,    values, count, i, j, value) {
    count = split(list, values)
    for (i = 2; i <= count; i++)
        for (j = i; j > 1 && values[j - 1] + 0 > values[j] + 0; j--) {
            value = values[j]; values[j] = values[j - 1]; values[j - 1] = value
        }
    return (values[int((count + 1) / 2)] + values[int(count / 2) + 1]) / 2
}
{ mpis[$1]; cells[$3]; times[$1, $3] = times[$1, $3] " " $4 }
END {
    for (cell in cells) {
        best = 0; is_whole = 1
        for (mpi in mpis) {
            if (!((mpi, cell) in times)) is_whole = 0
            else if (mpi != "ferrule" && (!best || median(times[mpi, cell]) < best)) { best = median(times[mpi, cell]); winner = mpi }
        }
        if (!is_whole) continue
        ours = median(times["ferrule", cell])
        count++; sum += log(best / ours); lost += best / ours < 0.9
        if (best / ours < 0.9) printf "2 %.2f %s: %.3g us, %s %.3g\n", best / ours, cell, ours, winner, best
    }
    if (count) printf "1 %d cells: the geometric mean is %.2f, and %.1f%% are below 0.9\n", count, exp(sum / count), 100 * lost / count
}
