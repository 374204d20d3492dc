// In the shapes of the CUDA samples.

__global__ void interleaved_sum(float *s) {
  for (unsigned stride = 1; stride < blockDim.x; stride *= 2) {
    if (threadIdx.x % (2 * stride) == 0)
      s[threadIdx.x] += s[threadIdx.x + stride];
    __syncthreads();
  }
}

__device__ float warp_sum(float value) {
  for (int offset = warpSize / 2; offset > 0; offset /= 2)
    value += __shfl_down_sync(~0u, value, offset);
  return value;
}

template <unsigned Threads, bool IsPowerOfTwo> __global__ void block_sum(unsigned n, float *in) {
  float sum = 0;
  for (unsigned i = blockIdx.x * Threads * 2 + threadIdx.x; i < n; i += Threads * 2 * gridDim.x) {
    sum += in[i];
    if (IsPowerOfTwo || i + Threads < n)
      sum += in[i + Threads];
  }
  for (unsigned half = Threads / 2; half >= 32; half >>= 1)
    if (threadIdx.x < half)
      in[threadIdx.x] += in[threadIdx.x + half];
  sum = warp_sum(sum);
  if (threadIdx.x < 32)
    sum = warp_sum(sum);
  if ((threadIdx.x & 31) == 0)
    atomicAdd(in, sum);
}

__global__ void tiled_product(int width, float *a) {
  int begin = width * 8 * blockIdx.y, end = begin + width - 1;
  for (int at = begin; at <= end; at += 8)
#pragma unroll
    for (int k = 0; k < 8; ++k)
      a[at] += a[k];
}

__global__ void tree_scan(int n, float *t) {
  int offset = 1;
  for (int d = n >> 1; d > 0; d >>= 1) {
    if (threadIdx.x < d)
      t[offset * (2 * threadIdx.x + 2) - 1] += 1;
    offset *= 2;
  }
  while (offset > 1) {
    offset >>= 1;
    if (threadIdx.x >= offset)
      t[threadIdx.x] = t[threadIdx.x - offset];
  }
}

__global__ void bitonic_network(int n, float *v) {
  for (int k = 2; k <= n; k <<= 1)
    for (int j = k >> 1; j > 0; j >>= 1)
      if ((X ^ j) > X) {
        if ((X & k) == 0)
          v[X] += v[X ^ j];
        else
          v[X] -= v[X ^ j];
      }
}

__global__ void histogram(size_t n, int *values) {
  for (int bin = threadIdx.x; bin < 100; bin += blockDim.x)
    values[1000 + bin] = 0;
  for (int i = __mul24(blockIdx.x, blockDim.x) + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    atomicAdd(&values[2000 + (values[i] & 15)], 1);
}

__global__ void tiled_bodies(int bodies, float4 *p) {
  for (int tile = 0; tile < (bodies + blockDim.x - 1) / blockDim.x; tile++) {
    int count = min((int)blockDim.x, bodies - tile * (int)blockDim.x);
    for (int j = 0; j < count; j++)
      if (tile * blockDim.x + j != X)
        p[X].x += p[j].w;
  }
}

template <class Body> __device__ void for_each(int first, int last, Body body) {
  for (int i = first; i < last; i++)
    body(i);
}

__device__ dim3 position() { return dim3(X, Y); }

__global__ void chunks(int n, int each, float *v) {
  int first = position().x * each;
  for_each(first, min(first + each, n), [&](int i) {
    if (i % each < position().y)
      v[i] = 0;
  });
}

__global__ void pointer_walk(int n, float *v) {
  for (float *at = v + X, *end = v + n; at < end; at += 48)
    *at = 0;
  for (float *at = v; at != v + threadIdx.x; ++at)
    *at = 1;
}

__global__ void escape_time_stepped(int limit, float scale, int *out) {
  float cx = X * scale - 2, cy = Y * scale - 1, x = 0, y = 0;
  int steps = 0;
  while (steps < limit && x * x + y * y < 4) {
    float next = x * x - y * y + cx;
    y = 2 * x * y + cy;
    x = next;
    steps++;
  }
  if (steps == limit)
    out[X] = 0;
}

static void idioms() {
  LAUNCH(interleaved_sum, (3), (128), F);
  LAUNCH((block_sum<128, false>), (3), (128), 2100, F);
  LAUNCH((block_sum<64, true>), (2), (64), 1024, F);
  LAUNCH(tiled_product, (2, 3), (8, 8), 36, F);
  LAUNCH(tree_scan, (2), (64), 128, F);
  LAUNCH(bitonic_network, (2), (64), 128, F);
  LAUNCH(histogram, (3), (48), 1001, I);
  LAUNCH(tiled_bodies, (3), (32), 75, (float4 *)F);
  LAUNCH(chunks, (2, 2), (16, 3), 200, 7, F);
  LAUNCH(pointer_walk, (2), (24), 500, F);
  LAUNCH(escape_time_stepped, (3, 4), (16, 8), 400, 0.0625f, I);
}
