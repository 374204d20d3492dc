! Relaxes a long, stiff chain between two walls, for a fixed number of iterations.
program driver
  implicit none
  integer, parameter :: n = 20000, m = 10
  character(len=60) :: task, csave
  logical :: lsave(4)
  integer :: isave(44), i
  integer, allocatable :: bounds(:), iwa(:)
  real(8) :: energy, dsave(29), stretch
  real(8), allocatable :: x(:), lower(:), upper(:), gradient(:), wa(:)
  allocate (bounds(n), iwa(3 * n), x(n), lower(n), upper(n), gradient(n), wa(2 * m * n + 5 * n + 11 * m * m + 8 * m))
  bounds = 2; lower = -40; upper = 40; x = 0; task = 'START'
  do
    call setulb(n, m, x, lower, upper, bounds, energy, gradient, 0d0, 0d0, wa, iwa, task, -1, csave, lsave, isave, dsave)
    if (task(1:2) == 'FG') then
      energy = 0; gradient = 0
      do i = 2, n
        stretch = x(i) - x(i - 1)
        energy = energy + stretch**2 + stretch**4 + 1d-4 * sin(i * 1d-3) * x(i)
        gradient(i) = gradient(i) + 2 * stretch + 4 * stretch**3 + 1d-4 * sin(i * 1d-3)
        gradient(i - 1) = gradient(i - 1) - 2 * stretch - 4 * stretch**3
      end do
    else if (task(1:5) /= 'NEW_X' .or. isave(30) >= 1300) then
      exit
    end if
  end do
  print *, isave(30), energy
end program
