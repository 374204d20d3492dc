module field
  real(8) :: cells(3000) = 1
contains
  subroutine relax(rate)
    real(8), intent(in) :: rate
    integer, save :: calls = 0
    integer :: i
    calls = calls + 1
    do i = 2, 2999 ! REGION cells
      cells(i) = (cells(i - 1) + cells(i + 1) + calls) / rate
    end do
  end subroutine
end module
