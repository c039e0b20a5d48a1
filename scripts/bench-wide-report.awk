# Reads "MPI ROUND CELL MICROSECONDS". A cell's ratio is the best other MPI's time over Ferrule's, and
# counts only if every MPI has a figure. Each line starts with a key to sort by.
#
# A run cannot be told where its cores are. An MPI's best run is the one on the nearest, so those compare.
function statistic(kind, list,    values, count, i, j, value) {
    count = split(list, values)
    for (i = 2; i <= count; i++)
        for (j = i; j > 1 && values[j - 1] + 0 > values[j] + 0; j--) {
            value = values[j]; values[j] = values[j - 1]; values[j - 1] = value
        }
    return kind == "best" ? values[1] + 0 : (values[int((count + 1) / 2)] + values[int(count / 2) + 1]) / 2
}
function compare(kind,    cell, mpi, best, time, winner, is_whole, ours, count, sum, lost) {
    for (cell in cells) {
        best = 0; is_whole = 1
        for (mpi in mpis) {
            if (!((mpi, cell) in times)) { is_whole = 0; continue }
            time = statistic(kind, times[mpi, cell])
            if (mpi == "ferrule") ours = time
            else if (!best || time < best) { best = time; winner = mpi }
        }
        if (!is_whole) continue
        count++; sum += log(best / ours); lost += best / ours < 0.9
        if (kind == "best" && best / ours < 0.9) printf "2 %.2f %s: %.3g us, %s %.3g\n", best / ours, cell, ours, winner, best
    }
    if (count) printf "1 %d cells, by each MPI's %s run: the geometric mean is %.2f, and %.1f%% are below 0.9\n", count, kind, exp(sum / count), 100 * lost / count
}
{ mpis[$1]; cells[$3]; times[$1, $3] = times[$1, $3] " " $4 }
END {
    for (mpi in mpis) names = names " " mpi
    print "0 compared:" names
    compare("best"); compare("median")
}
