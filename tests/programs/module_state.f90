! Module state, allocatables, assumed shapes, and the runtime's own temporaries.
module rod
  implicit none
  real(8), save :: rate = 0.25d0
contains
  subroutine conduct(heat)
    real(8), intent(inout) :: heat(:)
    integer :: sweep, n
    n = size(heat)
    do sweep = 1, 4 ! REGION verified 9
      heat(2:n-1) = heat(2:n-1) + rate * (heat(1:n-2) - 2 * heat(2:n-1) + heat(3:n))
    end do
  end subroutine
end module

program main
  use rod
  implicit none
  real(8), allocatable :: heat(:)
  integer :: step
  allocate (heat(2000), source=0d0)
  heat(1) = 100
  do step = 1, 9
    call conduct(heat)
  end do
  print '(f12.6)', sum(heat)
end program
