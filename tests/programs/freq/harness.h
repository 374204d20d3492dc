// Lets one source be a CUDA program, and a C++ program that runs every thread of each launch in turn.
#pragma once
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

// Data for the kernels.
const int SIZE = 1 << 22;
static float *const F = (float *)calloc(SIZE, sizeof(float));
static int *const I = (int *)calloc(SIZE, sizeof(int));

#ifdef __CUDACC__
#define LAUNCH(kernel, grid, block, ...) kernel<<<dim3 grid, dim3 block>>>(__VA_ARGS__)
#else
#include <map>
#define __global__
#define __device__ static
#define __shared__ static
struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
struct alignas(16) float4 { float x, y, z, w; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;
const int warpSize = 32;
template <class T> static T min(T a, T b) { return a < b ? a : b; }
template <class T> static T max(T a, T b) { return a > b ? a : b; }
template <class T> static T atomicAdd(T *at, T value) { return (*at += value) - value; }
static float __shfl_down_sync(unsigned, float value, int) { return value; }
static void __syncthreads() {}
static int __popc(unsigned bits) { return __builtin_popcount(bits); }
static int __ffs(int bits) { return __builtin_ffs(bits); }
static int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
static int __mul24(int a, int b) { return (int((unsigned)a << 8) >> 8) * (int((unsigned)b << 8) >> 8); }

// What the device's IR calls, once it is compiled for this processor.
#define PROVIDE(symbol, Result, name, parameters, value)                                                               \
  extern "C" Result name parameters __asm__(symbol);                                                                   \
  Result name parameters { return value; }
#define REGISTER(ptx, variable, axis)                                                                                  \
  PROVIDE("cpu.read.ptx.sreg." #ptx "." #axis, unsigned, ptx##axis, (), variable.axis)
#define REGISTERS(ptx, variable) REGISTER(ptx, variable, x) REGISTER(ptx, variable, y) REGISTER(ptx, variable, z)
#define LIBRARY(Result, name, parameters, value) PROVIDE("__nv_" #name, Result, nv_##name, parameters, value)
REGISTERS(tid, threadIdx)
REGISTERS(ctaid, blockIdx)
REGISTERS(ntid, blockDim)
REGISTERS(nctaid, gridDim)
PROVIDE("cpu.barrier.cta.sync.aligned.all", void, barrier, (int), )
PROVIDE("cpu.shfl.sync.down.i32", int, shuffle, (int, int value, int, int), value)
LIBRARY(int, min, (int a, int b), min(a, b))
LIBRARY(int, max, (int a, int b), max(a, b))
LIBRARY(int, abs, (int a), abs(a))
LIBRARY(int, popc, (int a), __popc(a))
LIBRARY(int, ffs, (int a), __ffs(a))
LIBRARY(int, clz, (int a), __clz(a))
LIBRARY(int, mul24, (int a, int b), __mul24(a, b))
LIBRARY(float, expf, (float a), expf(a))
LIBRARY(float, sqrtf, (float a), sqrtf(a))
LIBRARY(float, fabsf, (float a), fabsf(a))
LIBRARY(float, ceilf, (float a), ceilf(a))
static std::map<int, long> hits;
extern "C" void hit(int block) { hits[block]++; }

// Prints a line of JSON with the count of each block.
template <class Thread> static void run_threads(dim3 grid, dim3 block, Thread thread) {
  for (int at = 0; at < 1 << 16; at++)
    F[at] = rand() % 200 / 100.0f - 1, I[at] = rand() % 16;
  gridDim = grid, blockDim = block;
  for (unsigned b = 0; b < grid.x * grid.y * grid.z; b++)
    for (unsigned t = 0; t < block.x * block.y * block.z; t++) {
      blockIdx = dim3(b % grid.x, b / grid.x % grid.y, b / grid.x / grid.y);
      threadIdx = dim3(t % block.x, t / block.x % block.y, t / block.x / block.y);
      thread();
    }
  printf("[0");
  for (auto [block, count] : hits)
    printf(",%d,%ld", block, count);
  printf("]\n");
  hits.clear();
}
#define LAUNCH(kernel, grid, block, ...) run_threads(dim3 grid, dim3 block, [&] { kernel(__VA_ARGS__); })
#endif

#define X int(blockIdx.x * blockDim.x + threadIdx.x)
#define Y int(blockIdx.y * blockDim.y + threadIdx.y)
#define Z int(blockIdx.z * blockDim.z + threadIdx.z)
