! Solves a dense system, and finds a symmetric matrix's eigenvectors.
program driver
  implicit none
  integer, parameter :: n = 1700, m = 900
  real(8), allocatable :: a(:, :), b(:), s(:, :), w(:), work(:)
  integer, allocatable :: pivots(:)
  integer :: info, seed(4) = [1, 2, 3, 5]
  allocate (a(n, n), b(n), pivots(n), s(m, m), w(m), work(64 * m))
  call dlarnv(2, seed, n * n, a)
  call dlarnv(2, seed, n, b)
  call dlarnv(2, seed, m * m, s)
  call dgesv(n, 1, a, n, pivots, b, n, info)
  print *, info, sum(b)
  call dsyev('V', 'U', m, s, m, w, work, size(work), info)
  print *, info, w(1), w(m)
end program
