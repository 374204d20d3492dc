// A host program that checks a result which no kernel computed.
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime.h>
#include <initializer_list>

__constant__ float factor;

__global__ void scale(long first, float limit, float *v) {
  long i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= first) {
    if (i < limit)
      v[i] *= factor;
  }
}

__global__ void clip(float *v) {
  if (v[threadIdx.x] < 0)
    v[threadIdx.x] = 0;
}

int main(int, char **words) {
  float host[256] = {3}, two = 2, *device;
  if (cudaMalloc(&device, sizeof host) || cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice))
    return 2;
  cudaMemcpyToSymbol(factor, &two, sizeof two);
  for (long first : {-5, 40, 40})
    scale<<<dim3(atoi(words[1]), 2), 64>>>(first, 99.5f, device);
  clip << <1, 32 >> >(device);
  host[0] = 0;
  cudaMemcpy(host, device, sizeof host, cudaMemcpyDeviceToHost);
  printf("the result is %g\n", host[0]);
  return cudaFree(device) || host[0] != 6;
}
