! Seven calls of 1,000 elements: 14,000 flops, 56,000 bytes stored, and 16,000 unique bytes.
subroutine axpy(x, y)
  real(8) :: x(1000), y(1000)
  integer :: i
  do i = 1, 1000
    y(i) = 3 * x(i) + y(i)
  end do
end subroutine
