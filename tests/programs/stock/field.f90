module field
  implicit none
  integer, parameter :: CELLS = 20000
  real(8), allocatable :: cell(:)
  real(8) :: last_called
contains
  function relax(weight) result(total)
    real(8), intent(in) :: weight
    real(8) :: total
    integer, save :: calls = 0
    integer :: at
    calls = calls + 1
    call cpu_time(last_called)
    if (weight < 0) print *, 'The weight is negative.'
    total = 0
    do at = 2, size(cell)
      cell(at) = weight * (cell(at - 1) + cell(at)) + mod(calls, 3)
      total = total + cell(at)
    end do
  end function
end module
