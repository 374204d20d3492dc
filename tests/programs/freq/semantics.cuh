// Signs, widths, wrapping, floating point, and conditions that depend on the path taken.

__global__ void signs(int shift, float *v) {
  int i = X - shift;
  if (i / 7 == -2)
    v[0] = 1;
  if (i % 5 == -3)
    v[1] = 1;
  if (i >> 3 == -2)
    v[2] = 1;
  if (i < 20u)
    v[3] = 1;
  if (i / -4 > abs(i) - 30)
    v[4] = 1;
  if ((signed char)(i * 3) < (unsigned char)i)
    v[5] = 1;
}

__global__ void wide(long base, unsigned long factor, float *v) {
  if ((int)(base + X) < 0)
    v[0] = 1;
  if (X * factor > 1ul << 63)
    v[1] = 1;
  if (X * 0x4000000u >= 0x30000000u)
    v[2] = 1;
  for (long i = base; i < base + X; i += 3)
    v[3] = 1;
}

__global__ void wrapping_counter_stepped(unsigned n, float *v) {
  for (unsigned char c = threadIdx.x; c != 4; c++)
    v[0] = 1;
  for (unsigned i = n - 1; i < n; i--)
    v[1] = 1;
}

__global__ void floating(float step, double limit, int n, float *v) {
  if (X * step < limit)
    v[0] = 1;
  if (16777200 + X > 16777216.0f)
    v[1] = 1;
  for (float x = 0; x < 1; x += step)
    v[2] = 1;
  for (int i = 0; i < ceilf(n * step); i++)
    v[3] = 1;
  if (!(X >= limit))
    v[4] = 1;
  if ((int)sqrtf(X) % 2)
    v[5] = 1;
}

__global__ void cases(int mode, float *v) {
  switch ((X + mode) % 6) {
  case 0:
    v[0] = 1;
  case 1:
  case -4:
    v[1] = 1;
    break;
  case 2:
    return;
  default:
    v[2] = 1;
  }
  v[3] = 1;
}

__global__ void paths(int n, float *v) {
  int limit, step = 1;
  if (X % 4 == 1) {
    limit = n;
  } else if (X < 50) {
    limit = X;
    step = 3;
  } else {
    limit = -1;
  }
  int i = 0;
  do {
    v[i] = 0;
    i += step;
  } while (i < limit);
  if (i % 2 == 0)
    v[0] = 1;
}

__global__ void exits(int n, float *v) {
  int i = 0, j = n;
  while (true) {
    if (i >= j)
      break;
    if (i > X)
      goto done;
    i += 2;
    if (i % 3 == 0) {
      j--;
      continue;
    }
    v[i] = 0;
    j--;
  }
  v[0] = 1;
done:
  if (j > i + 4)
    v[1] = 1;
}

__global__ void bits(float *v) {
  for (unsigned rest = threadIdx.x; rest; rest &= rest - 1)
    v[0] = 1;
  if (__popc(X) > __ffs(X))
    v[1] = 1;
  if (__clz(X) == 26 || (X | 5) == 77 || (X & Y) > 1)
    v[2] = 1;
}

__global__ void hailstones_stepped(float *v) {
  for (unsigned long n = X + 1; n != 1; n = n % 2 ? 3 * n + 1 : n / 2)
    v[0] = 1;
}

// NVIDIA's cooperative groups keep their ranks like this, and LLVM then holds the numbers in a pointer.
union Group {
  void *grid;
  struct {
    unsigned size, rank;
  } tile;
};

__device__ Group tile_of(unsigned size) {
  Group group;
  group.tile.size = size;
  group.tile.rank = threadIdx.x / size;
  return group;
}

__global__ void union_with_pointer_stepped(unsigned n, float *v) {
  Group group = tile_of(8);
  if (group.tile.rank * group.tile.size < n)
    v[0] = 1;
}

static void semantics() {
  LAUNCH(signs, (3), (100), 150, F);
  LAUNCH(wide, (2), (64), 0x17fffffd0, 0x0300000000000001, F);
  LAUNCH(wrapping_counter_stepped, (2), (32), 9, F);
  LAUNCH(floating, (2), (64), 0.1f, 7.3, 101, F);
  LAUNCH(floating, (2), (64), 0.25f, NAN, -8, F);
  LAUNCH(cases, (2), (70), -33, F);
  LAUNCH(paths, (2), (40), 13, F);
  LAUNCH(exits, (2), (32), 70, F);
  LAUNCH(bits, (2, 2), (40, 2), F);
  LAUNCH(hailstones_stepped, (8), (128), F);
  LAUNCH(union_with_pointer_stepped, (2), (64), 21, F);
}
