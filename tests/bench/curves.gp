# Draws a sweep's medians. tests/bench/run sets `section` and `title`.

set terminal svg size 720,420 font "sans,12" background "white"
set title title
set logscale x 2
set logscale y
set grid
set key top left
set xlabel "Message size"
set xrange [1:2**26]
set xtics ("1 B" 1, "16 B" 16, "256 B" 256, "4 KiB" 2**12, "64 KiB" 2**16, "1 MiB" 2**20, \
           "16 MiB" 2**24)

figures = "latency bandwidth"
units = "µs MB/s"
do for [i = 1:2] {
  figure = word(figures, i)
  set output section . "-" . figure . ".svg"
  set ylabel figure . " (" . word(units, i) . ")"
  rows = "< grep -E '^(figure|" . figure . ") ' " . section . ".medians"
  plot for [c = 3:5] rows using 2:c with linespoints linewidth 2 pointsize 0.5 title columnheader(c)
}
