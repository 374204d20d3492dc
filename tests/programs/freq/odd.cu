// Kernels for errors, names, work and warps.
#include <assert.h>
#include <cuda.h>
#include <stdio.h>

namespace grid {
template <class T, int Width> __global__ void fill(T *v) {
  if (threadIdx.x < Width)
    v[threadIdx.x] = 0;
}
template __global__ void fill<float, 5>(float *);
template __global__ void fill<double, 9>(double *);
} // namespace grid

__constant__ float weights[4];

__global__ void work(float4 *points, double *sums, float **rows, unsigned *tickets) {
  __shared__ float tile[64];
  float4 point = points[threadIdx.x];
  tile[threadIdx.x] = fmaf(point.x, point.y, point.z) / point.w;
  __syncthreads();
  float mixed = __shfl_xor_sync(~0u, sinf(tile[63 - threadIdx.x]), 1) + weights[threadIdx.x % 4];
  atomicAdd(sums, mixed * 2.0);
  rows[0][threadIdx.x] = max(mixed, 0.0f);
  atomicInc(tickets, 9);
  printf("%f", mixed);
}

__global__ void lanes(float *v) {
  if (threadIdx.y % 2)
    v[0] = 0;
  if (threadIdx.y < 4)
    v[1] = 0;
  for (int i = 0; i < threadIdx.y; i++)
    v[2] = 0;
}

struct Range { int first, last; };

__global__ void ranged(Range range, unsigned char step, float *optional) {
  for (int i = range.first; i < range.last; i += step)
    if (optional)
      optional[i] = 0;
}

__device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__global__ void recursive(int *v) { *v = fibonacci(threadIdx.x); }

__global__ void tangled(int n, int *v) {
  int i = 0;
  if (threadIdx.x)
    goto inside;
  for (; i < n; i++) {
    v[0] = 0;
  inside:
    v[1] = 0;
  }
}

__global__ void divide(int by, int *v) {
  if (100 / (by - (int)threadIdx.x) > 3)
    *v = 0;
}

__global__ void endless(int n, int *v) {
  for (unsigned i = 0; i != n; i += 2)
    *v = 0;
}

__global__ void scrambled(int *v) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (__popc(i * i) > 16)
    *v = 0;
}

__global__ void one_liners(int *v) {
  v[0] = v[1] > 0 ? v[2] : v[3];
  while (v[4]) v[4]--;
}

__global__ void leaving(int *v) {
  if (threadIdx.x > 3)
    asm volatile("exit;");
  *v = 0;
}

__global__ void checked(int n, int *v) {
  assert(threadIdx.x < n);
  *v = 0;
}
