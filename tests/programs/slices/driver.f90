program driver
  use field
  integer :: time
  do time = 1, 12000
    call relax(2.5d0)
  end do
  print *, cells(99)
end program
