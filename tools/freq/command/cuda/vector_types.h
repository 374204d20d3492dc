// Without a toolkit, this header declares CUDA's vector types and qualifiers.
#pragma once

#ifdef __CUDA__
#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __managed__ __attribute__((device))
#define __grid_constant__ __attribute__((grid_constant))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#else
#define __host__
#define __device__
#define __global__
#endif
#define __forceinline__ __inline__ __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))

#define CERE_MAKE static __inline__ __host__ __device__
#define CERE_VECTORS(name, T)                                                                                          \
  typedef struct name##1 { T x; } name##1;                                                                             \
  typedef struct __align__(2 * sizeof(T)) name##2 { T x, y; } name##2;                                                 \
  typedef struct name##3 { T x, y, z; } name##3;                                                                       \
  typedef struct __align__(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; } name##4;                      \
  CERE_MAKE name##1 make_##name##1(T x) { name##1 made = {x}; return made; }                                           \
  CERE_MAKE name##2 make_##name##2(T x, T y) { name##2 made = {x, y}; return made; }                                   \
  CERE_MAKE name##3 make_##name##3(T x, T y, T z) { name##3 made = {x, y, z}; return made; }                           \
  CERE_MAKE name##4 make_##name##4(T x, T y, T z, T w) { name##4 made = {x, y, z, w}; return made; }
CERE_VECTORS(char, signed char)
CERE_VECTORS(uchar, unsigned char)
CERE_VECTORS(short, short)
CERE_VECTORS(ushort, unsigned short)
CERE_VECTORS(int, int)
CERE_VECTORS(uint, unsigned)
CERE_VECTORS(long, long)
CERE_VECTORS(ulong, unsigned long)
CERE_VECTORS(longlong, long long)
CERE_VECTORS(ulonglong, unsigned long long)
CERE_VECTORS(float, float)
CERE_VECTORS(double, double)
#undef CERE_VECTORS
#undef CERE_MAKE

typedef struct dim3 {
  unsigned x, y, z;
#ifdef __cplusplus
  __host__ __device__ constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  __host__ __device__ constexpr dim3(uint3 sizes) : x(sizes.x), y(sizes.y), z(sizes.z) {}
  __host__ __device__ constexpr operator uint3() const { return uint3{x, y, z}; }
#endif
} dim3;
