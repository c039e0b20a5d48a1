# Reads "MPI ROUND CELL MICROSECONDS [CROSSING]...". A cell's ratio is the best other MPI's time over Ferrule's, and
# counts only if every MPI has a figure. Each line starts with a key to sort by.
#
# Runs that have timed a cache line's crossing compare within one placement, which is a cluster of such
# times, named by its least. Of the others, an MPI's best run is the one on the nearest cores, so those compare.
function sorted(list, values,    count, i, j, value) {
    count = split(list, values)
    for (i = 2; i <= count; i++)
        for (j = i; j > 1 && values[j - 1] + 0 > values[j] + 0; j--) {
            value = values[j]; values[j] = values[j - 1]; values[j - 1] = value
        }
    return count
}
function statistic(kind, list,    values, count) {
    count = sorted(list, values)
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
{ mpis[$1]; rows[NR] = $0 }
NF == 6 && !seen[$5, $6]++ { crossings = crossings " " $5 " " $6 }
END {
    count = sorted(crossings, all)
    for (i = 1; i <= count; i++) {
        if (i == 1 || all[i] > 1.5 * all[i - 1]) least = all[i]
        placement[all[i]] = sprintf(",%.0fns", least * 1e9)
    }
    for (row in rows) {
        $0 = rows[row]
        if (NF == 6 && placement[$5] != placement[$6]) continue
        if (NF == 6) $3 = $3 placement[$5]
        cells[$3]; times[$1, $3] = times[$1, $3] " " $4
    }
    for (mpi in mpis) names = names " " mpi
    print "0 compared:" names
    compare("best"); compare("median")
}
