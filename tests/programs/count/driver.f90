program driver
  real(8) :: x(1000) = 1, y(1000) = 0
  integer :: turn
  do turn = 1, 7
    call axpy(x, y)
  end do
  print '(i0)', nint(y(1000))
  stop 3
end program
