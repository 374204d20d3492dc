program drive
  use field
  implicit none
  real(8) :: total
  integer :: step
  allocate(cell(CELLS))
  cell = 1
  total = 0
  do step = 1, 3000
    total = total + relax(0.25d0)
  end do
  print *, total
end program
