# Turns Criterion's `--output-format bencher` into a table of median microseconds per iteration.

$1 == "test" {
    store = row = $2
    sub(/.*\//, "", store)
    sub(/\/[^\/]*$/, "", row)
    if (!(row in known)) { known[row]; rows[++count] = row }
}

/bench:/ {
    nanos = $0
    sub(/.*bench: */, "", nanos)
    gsub(/,/, "", nanos)
    micros[row, store] = nanos / 1000
}

function cell(format, value) { if (value) printf format, value; else printf "%12s", "-" }

END {
    columns = split("bare mq sqlite fjall raft-engine", stores)
    printf "%-30s", "microseconds"
    for (c = 1; c <= columns; c++) printf "%12s", stores[c]
    printf "%12s%12s\n", "peer/mq", "mq/bare"
    for (r = 1; r <= count; r++) {
        printf "%-30s", row = rows[r]
        best = 0
        for (c = 1; c <= columns; c++) {
            cell("%12.0f", time = micros[row, stores[c]])
            if (c > 2 && time && (!best || time < best)) best = time
        }
        mq = micros[row, "mq"]
        bare = micros[row, "bare"]
        cell("%12.2f", mq ? best / mq : 0)
        cell("%12.2f", bare ? mq / bare : 0)
        print ""
    }
}
