# Turns one section's figures (see sections.sh) into a Markdown table of medians, with the ratio
# of Weft to the best peer. The same medians go to the file `medians`, for curves.gp. With `cores`
# set, only the figures taken at that placement count.

function bytes(n) {
  return n >= 1048576 ? n / 1048576 " MiB" : n >= 1024 ? n / 1024 " KiB" : n " B"
}

function label(name, n,    part) {
  if (name == "latency") return bytes(n) " latency (us)"
  if (name == "rate") return bytes(n) " rate (M/s)"
  if (name == "bandwidth") return bytes(n) " bandwidth (MB/s)"
  if (name == "exchange") return bytes(n) " exchange (us)"
  if (name == "rotating") return bytes(n) " exchange of rotating buffers (us)"
  if (name == "column") return bytes(n) " exchange in blocks of 8 B (us)"
  if (name == "vector") return bytes(n) " exchange in blocks of 32 B (us)"
  if (name == "rows") return bytes(n) " exchange in blocks of 1 KiB (us)"
  if (name == "overlap") return bytes(n) " exchange beside a computation (us)"
  if (name == "threads") return bytes(n) " exchange by each of four threads (us)"
  if (name == "incast") return bytes(n) " from all to one (MB/s)"
  if (name == "datagrams") return n " ranks: datagrams for each message on ud"
  if (name == "lammps") return "LAMMPS, " n " atoms (s)"
  if (name == "hpcc") return "HPC Challenge, N = " n " (s)"
  if (name == "exchanges") return "exchanges a second at " n "% loss"
  if (name == "outage") return "exchanges a second, 12 s with a " n " s outage"
  if (name == "asleep") return "processor time while asleep (us/s)"
  if (name == "awake") return "wake-ups of other threads while polling (1/s)"
  if (name ~ /^pause-/) return "after " substr(name, 7) " (ms)"
  if (name == "barrier") return "barrier (us)"
  if (name == "windows") return "each of " n " windows (us)"
  if (name ~ /(allreduce|put|get|fetch-add|accumulate|lock)$/) return name " of " bytes(n) " (us)"
  if (name ~ /^MPI_/) return name " of " bytes(n)
  if (name == "start-up") return n " ranks: start-up (s)"
  if (split(name, part, "-") == 1) return "latency with " n " " name " (us)"
  return n " ranks, " part[2] ": " (part[1] == "qps" ? "QPs" : part[1] " (MiB)")
}

function more_is_better(name) {
  return name ~ /^(rate|bandwidth|incast|exchanges|outage)$/
}

function median(list,    value, count, i, j, held) {
  count = split(list, value, " ")
  for (i = 2; i <= count; i++) {
    for (j = i; j > 1 && value[j - 1] + 0 > value[j] + 0; j--) {
      held = value[j]; value[j] = value[j - 1]; value[j - 1] = held
    }
  }
  if (least) return value[1]
  return (value[int((count + 1) / 2)] + value[int(count / 2) + 1]) / 2
}

function add_column(contender) {
  if (!(contender in column_of)) columns[column_of[contender] = ++column_count] = contender
}

function verdict(row, ratio, more) {
  if (!(row in target)) return ""
  return (more ? ">= " : "<= ") target[row] \
    ((more ? ratio >= target[row] : ratio <= target[row]) ? " met" : " MISSED")
}

function print_row(row,    part, more, i, value, ours, best, line, plain, lacking, gave_none) {
  split(row, part, " ")
  more = more_is_better(part[1])
  line = "| " label(part[1], part[2]) " |"
  for (i = 1; i <= column_count; i++) {
    if (!((row, columns[i]) in samples)) {
      gave_none = columns[i] in failed && !((row, columns[i]) in at_any_distance)
      line = line (gave_none ? " failed |" : " |")
      lacking = lacking || !gave_none
      plain = plain " NaN"
      continue
    }
    value = median(samples[row, columns[i]])
    line = line sprintf(value >= 100 ? " %.0f |" : " %.3g |", value)
    plain = plain " " value
    if (columns[i] ~ /^weft/) ours = ours == "" ? value : ours
    else if (best == "" || (more ? value > best : value < best)) best = value
  }
  if (ours == "" || best + 0 == 0 || lacking) print line " | |"
  else printf "%s %.2f | %s |\n", line, ours / best, verdict(row, ours / best, more)
  print row plain > medians
}

$1 == "title" { print substr($0, 7) (cores ? ", " cores " cores" : "") "\n" }
$1 == "least" { least = 1 }
$1 == "note" { notes = notes "\n" substr($0, 6) }
$1 == "target" { target[$2 " " $3] = $4 + 0 }
$1 == "failed" && !failed[$2]++ {
  add_column($2)
  notes = notes "\nA job of " $2 " failed or timed out; see " substr($0, length($2) + 9) "."
}
$1 == "figure" {
  add_column($2)
  row = $3 " " $4
  at_any_distance[row, $2] = 1
  if ($6 != cores) next
  if (!(row in row_of)) rows[row_of[row] = ++row_count] = row
  samples[row, $2] = samples[row, $2] " " $5
}

END {
  for (i = 1; i <= column_count; i++) {
    names = names " " columns[i]
    heading = heading " " columns[i] " |"
    rule = rule "---:|"
  }
  print "figure n" names > medians
  if (row_count) print "| Figure |" heading " Weft / best | Target |\n|---|" rule "---:|---|"
  for (i = 1; i <= row_count; i++) print_row(rows[i])
  if (notes) print notes
}
