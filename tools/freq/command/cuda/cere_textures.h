// This header declares texture references, which CUDA 12 dropped but older programs use.
#pragma once

enum cudaTextureReadMode { cudaReadModeElementType, cudaReadModeNormalizedFloat };
enum cudaTextureFilterMode { cudaFilterModePoint, cudaFilterModeLinear };
enum cudaTextureAddressMode { cudaAddressModeWrap, cudaAddressModeClamp, cudaAddressModeMirror, cudaAddressModeBorder };
enum cudaChannelFormatKind { cudaChannelFormatKindSigned, cudaChannelFormatKindUnsigned, cudaChannelFormatKindFloat };
enum { cudaTextureType1D = 1, cudaTextureType2D, cudaTextureType3D };
struct cudaChannelFormatDesc { int x, y, z, w; cudaChannelFormatKind f; };
struct cudaArray;

template <class T, int Dimensions = 1, cudaTextureReadMode = cudaReadModeElementType>
struct __attribute__((device_builtin_texture_type)) texture {
  int normalized;
  cudaTextureFilterMode filterMode;
  cudaTextureAddressMode addressMode[3];
  cudaChannelFormatDesc channelDesc;
};

// Device code is only ever analysed, so this needs no body.
template <class T, int Dimensions> __device__ T texture_fetch(texture<T, Dimensions>, float, float);
template <class T> static __device__ __forceinline__ T tex1Dfetch(texture<T> from, int x) {
  return texture_fetch(from, x, 0);
}
template <class T> static __device__ __forceinline__ T tex1D(texture<T> from, float x) {
  return texture_fetch(from, x, 0);
}
template <class T> static __device__ __forceinline__ T tex2D(texture<T, 2> from, float x, float y) {
  return texture_fetch(from, x, y);
}

// No kernel runs, so nothing is bound.
static inline cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w, cudaChannelFormatKind kind) {
  return {x, y, z, w, kind};
}
template <class T> static cudaChannelFormatDesc cudaCreateChannelDesc() { return {8 * sizeof(T)}; }
template <class... Any> static cudaError_t cudaBindTexture(size_t *offset, const Any &...) {
  if (offset)
    *offset = 0;
  return cudaSuccess;
}
template <class... Any> static cudaError_t cudaBindTextureToArray(const Any &...) { return cudaSuccess; }
template <class Any> static cudaError_t cudaUnbindTexture(const Any &) { return cudaSuccess; }
template <class... Any> static cudaError_t cudaMallocArray(cudaArray **made, const Any &...) {
  return cudaMalloc(made, 1);
}
template <class... Any> static cudaError_t cudaMemcpyToArray(cudaArray *, const Any &...) { return cudaSuccess; }
static inline cudaError_t cudaFreeArray(cudaArray *array) { return cudaFree(array); }
