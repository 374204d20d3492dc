// Launches of up to 2^31 threads. Each RUNS is how often its line runs, worked out from the launch in `main`.
#define X (blockIdx.x * blockDim.x + threadIdx.x)
#define Y (blockIdx.y * blockDim.y + threadIdx.y)
#define Z (blockIdx.z * blockDim.z + threadIdx.z)

__global__ void guarded(unsigned n, float *v) {
  if (X < n)
    v[X] *= 2; // RUNS 2147483000
}

__global__ void strided(long n, float *v) {
  for (long i = X; i < n; i += gridDim.x * blockDim.x)
    v[i] *= 2; // RUNS 1000000000007
}

__global__ void product(int n, float *a) {
  if (X < n && Y < n)
    for (int k = 0; k < n; k++)
      a[X] += a[k]; // RUNS 46001 * 46001 * 46001
}

__global__ void stencil(int n, float *a) {
  if (X > 0 && Y > 0 && Z > 0 && X < n - 1 && Y < n - 1 && Z < n - 1)
    a[X] += a[Y]; // RUNS 998 * 998 * 998
}

__global__ void triangle(int n, float *a) {
  int row = X;
  if (row >= n)
    return;
  for (int column = 0; column <= row; column++)
    if (column % 2 == 1)
      a[column] = 0; // RUNS 2000000000 * 2000000000 / 4
}

__global__ void tetrahedron(int n, float *a) {
  if (X < Y && Y < n)
    for (int k = X + 1; k < Y; k++)
      a[k] = 0; // RUNS 40000 * 39999 * 39998 / 6
}

__global__ void halving(float *s) {
  for (unsigned half = blockDim.x / 2; half > 0; half >>= 1)
    if (threadIdx.x < half)
      s[threadIdx.x] += s[threadIdx.x + half]; // RUNS 2097152 * 1023
}

__global__ void interleaved(float *s) {
  for (unsigned stride = 1; stride < blockDim.x; stride *= 2)
    if (threadIdx.x % (2 * stride) == 0)
      s[threadIdx.x] += s[threadIdx.x + stride]; // RUNS 8388608 * 255
}

__global__ void flattened(unsigned rows, unsigned columns, float *a) {
  unsigned row = X / columns, column = X % columns;
  if (row < rows && column > 0)
    a[X] -= a[X - 1]; // RUNS 40000 * 50000
}

__global__ void phases(float *a) {
  switch (X % 3) {
  case 0:
    a[X] = 0; // RUNS 715827883
    break;
  case 1:
    return;
  }
  a[X] += 1; // RUNS 1431655765
}

__global__ void tiles(int n, float *a) {
  for (int tile = 0; tile < (n + 15) / 16; tile++)
    if (Y < n && tile * 16 + threadIdx.x < n)
      a[tile] = 0; // RUNS 2500 * 39999 * 39999
}

__global__ void sampled(double step, float *a) {
  if (X * step < 1e8)
    a[X] = 0; // RUNS 800000000
}

__global__ void butterflies(float *a) {
  for (unsigned bit = 512; bit > 0; bit /= 2)
    if ((X ^ bit) > X)
      a[X] += a[X ^ bit]; // RUNS 10 * 1073741824
}

int main() {
  guarded<<<1 << 21, 1024>>>(2147483000, 0);
  strided<<<65535, 1024>>>(1000000000007, 0);
  product<<<dim3(1438, 5751), dim3(32, 8)>>>(46001, 0);
  stencil<<<dim3(125, 125, 125), dim3(8, 8, 8)>>>(1000, 0);
  triangle<<<1 << 21, 1024>>>(2000000000, 0);
  tetrahedron<<<dim3(2500, 2500), dim3(16, 16)>>>(40000, 0);
  halving<<<1 << 21, 1024>>>(0);
  interleaved<<<1 << 23, 256>>>(0);
  flattened<<<1 << 23, 256>>>(40000, 50001, 0);
  phases<<<1 << 23, 256>>>(0);
  tiles<<<dim3(2500, 2500), dim3(16, 16)>>>(39999, 0);
  sampled<<<1 << 23, 256>>>(0.125, 0);
  butterflies<<<1 << 21, 1024>>>(0);
}
