! Markers for `cere flops --markers`. Outside it they do nothing. Link cere_markers.c too.
!
!   use cere_markers
!   call ssc_mark(ssc_start)
!   call ssc_mark(ssc_stop)
module cere_markers
  use, intrinsic :: iso_c_binding, only: c_int
  implicit none
  private
  public :: ssc_mark, ssc_start, ssc_stop

  integer(c_int), parameter :: ssc_start = int(z'FACE', c_int), ssc_stop = int(z'DEAD', c_int)

  interface
    subroutine ssc_mark(tag) bind(c, name='cere_ssc_mark')
      import :: c_int
      integer(c_int), value :: tag
    end subroutine
  end interface
end module
