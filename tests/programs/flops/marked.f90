! One single and one double operation between the markers.
program marked
  use cere_markers
  implicit none
  real(4), volatile :: small = 1
  real(8), volatile :: large = 1
  small = small * 3
  call ssc_mark(ssc_start)
  small = small + 2
  large = large * 3
  call ssc_mark(ssc_stop)
  large = large + 1
end program
