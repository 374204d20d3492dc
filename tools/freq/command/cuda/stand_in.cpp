// This file stands in for CUDA's runtime under `cere freq --run`, and needs no GPU. Device memory is host memory, and
// a launch is written down instead of run. It compiles both against cere's headers and against a toolkit's.
//
// CERE_KERNEL_TABLE names the table of kernels that we read, CERE_LAUNCHES names the file to which we append a line of
// JSON for each launch, and CERE_MAX_LAUNCHES is the number of launches after which we end the program.
#include <cuda_runtime.h>
#include <fcntl.h>
#include <map>
#include <mutex>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <string>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

namespace {
const size_t MEMORY = size_t(16) << 30;
const int MULTIPROCESSORS = 40;

struct Kernel {
  // This is the kernel's position in the table.
  size_t number;
  std::vector<size_t> argument_sizes;
};
// This holds what stands between <<< and >>>.
struct Configuration {
  dim3 grid;
  dim3 block;
  size_t shared;
  void *stream;
};
struct State {
  std::mutex lock;
  std::map<const void *, Kernel> kernels;
  std::map<void *, size_t> allocations;
  size_t launches = 0;
};

// Kernels register before `main`, and memory may be freed after it, so the state is made on demand and never destroyed.
State &state() {
  static State *only = new State;
  return *only;
}

thread_local std::vector<Configuration> configurations;
thread_local cudaError_t last_error = cudaSuccess;

[[noreturn]] void stop(const char *reason) {
  fprintf(stderr, "cere: %s\n", reason);
  abort();
}

const char *variable(const char *name) {
  const char *value = getenv(name);
  if (!value)
    stop("the program's environment was cleared");
  return value;
}

cudaError_t fail(cudaError_t error) {
  last_error = error;
  return error;
}

// Most calls of the runtime return their result through a pointer.
template <class T, class Value> cudaError_t give(T *to, Value value) {
  *to = (T)value;
  return cudaSuccess;
}

std::string json(dim3 sizes) {
  return "[" + std::to_string(sizes.x) + "," + std::to_string(sizes.y) + "," + std::to_string(sizes.z) + "]";
}

std::string json_of_bytes(const void *start, size_t size) {
  std::string list = "[";
  for (size_t index = 0; index < size; index++) {
    if (index > 0)
      list += ",";
    list += std::to_string(((const unsigned char *)start)[index]);
  }
  return list + "]";
}

void record_launch(const Kernel &kernel, dim3 grid, dim3 block, void **arguments) {
  std::string line = "{\"kernel\":" + std::to_string(kernel.number) + ",\"grid\":" + json(grid) +
                     ",\"block\":" + json(block) + ",\"arguments\":[";
  for (size_t index = 0; index < kernel.argument_sizes.size(); index++) {
    if (index > 0)
      line += ",";
    line += json_of_bytes(arguments[index], kernel.argument_sizes[index]);
  }
  line += "]}\n";
  static int records = open(variable("CERE_LAUNCHES"), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (write(records, line.data(), line.size()) != ssize_t(line.size()))
    stop("cannot write down a launch");
}
} // namespace

extern "C" {
// The second word of what clang passes points to the device code, which here is the number of the source file as text.
void **__cudaRegisterFatBinary(void *wrapper) { return (void **)wrapper + 1; }
void __cudaRegisterFatBinaryEnd(void **) {}
void __cudaUnregisterFatBinary(void **) {}
void __cudaRegisterVar(...) {}
void __cudaRegisterTexture(...) {}
void __cudaRegisterSurface(...) {}

// Each line of the table has a file's number, a kernel's symbol, and how many arguments it has, with their sizes.
int __cudaRegisterFunction(void **file, const void *stub, const char *symbol, ...) {
  FILE *table = fopen(variable("CERE_KERNEL_TABLE"), "r");
  if (!table)
    stop("cannot read the table of kernels");
  size_t own_file_number = strtoul((char *)*file, nullptr, 10);
  size_t file_number;
  char *name;
  size_t argument_count;
  for (size_t number = 0; fscanf(table, "%zu %ms %zu", &file_number, &name, &argument_count) == 3; number++) {
    Kernel kernel{number, std::vector<size_t>(argument_count)};
    for (size_t &size : kernel.argument_sizes)
      fscanf(table, "%zu", &size);
    if (file_number == own_file_number && strcmp(name, symbol) == 0)
      state().kernels[stub] = kernel;
    free(name);
  }
  return fclose(table);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
  configurations.push_back({grid, block, shared, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
  Configuration last = configurations.back();
  configurations.pop_back();
  *grid = last.grid;
  *block = last.block;
  *shared = last.shared;
  *stream = last.stream;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *stub, dim3 grid, dim3 block, void **arguments, size_t, cudaStream_t) {
  std::lock_guard<std::mutex> held(state().lock);
  auto found = state().kernels.find(stub);
  if (found == state().kernels.end())
    stop("a kernel was launched that is in none of the .cu files");
  if (++state().launches > strtoul(variable("CERE_MAX_LAUNCHES"), nullptr, 10))
    stop("too many launches. Does the program wait for a kernel's result?");
  record_launch(found->second, grid, block, arguments);
  return cudaSuccess;
}

cudaError_t cudaPeekAtLastError() { return last_error; }
cudaError_t cudaGetLastError() {
  cudaError_t last = last_error;
  last_error = cudaSuccess;
  return last;
}
const char *cudaGetErrorString(cudaError_t error) { return error ? "an error in cere's stand-in runtime" : "no error"; }
const char *cudaGetErrorName(cudaError_t error) { return error ? "cudaErrorUnknown" : "cudaSuccess"; }

cudaError_t cudaGetDeviceCount(int *count) { return give(count, 1); }
cudaError_t cudaGetDevice(int *device) { return give(device, 0); }
cudaError_t cudaSetDevice(int device) { return device ? fail(cudaErrorInvalidDevice) : cudaSuccess; }
cudaError_t cudaDriverGetVersion(int *version) { return give(version, CUDART_VERSION); }
cudaError_t cudaRuntimeGetVersion(int *version) { return give(version, CUDART_VERSION); }
cudaError_t cudaMemGetInfo(size_t *unused, size_t *total) {
  *total = MEMORY;
  return give(unused, MEMORY);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *device, int) {
  *device = {};
  strcpy(device->name, "cere's stand-in (kernels do not run)");
  device->major = 7;
  device->minor = 5;
  device->warpSize = 32;
  device->multiProcessorCount = MULTIPROCESSORS;
  device->totalGlobalMem = MEMORY;
  device->totalConstMem = device->sharedMemPerMultiprocessor = 65536;
  device->sharedMemPerBlock = 49152;
  device->regsPerBlock = 65536;
  device->maxThreadsPerBlock = device->maxThreadsPerMultiProcessor = 1024;
  device->maxThreadsDim[0] = device->maxThreadsDim[1] = 1024;
  device->maxThreadsDim[2] = 64;
  device->maxGridSize[0] = 2147483647;
  device->maxGridSize[1] = device->maxGridSize[2] = 65535;
  device->canMapHostMemory = device->unifiedAddressing = device->managedMemory = device->concurrentKernels = 1;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int) {
  cudaDeviceProp device;
  cudaGetDeviceProperties(&device, 0);
  switch (attribute) {
  case cudaDevAttrMaxThreadsPerBlock: return give(value, device.maxThreadsPerBlock);
  case cudaDevAttrMaxSharedMemoryPerBlock: return give(value, device.sharedMemPerBlock);
  case cudaDevAttrWarpSize: return give(value, device.warpSize);
  case cudaDevAttrMultiProcessorCount: return give(value, device.multiProcessorCount);
  case cudaDevAttrMaxThreadsPerMultiProcessor: return give(value, device.maxThreadsPerMultiProcessor);
  case cudaDevAttrComputeCapabilityMajor: return give(value, device.major);
  case cudaDevAttrComputeCapabilityMinor: return give(value, device.minor);
  default: return give(value, 0);
  }
}

// Pages that nobody touches cost nothing, so a program may ask for more than this machine has.
cudaError_t cudaMalloc(void **made, size_t bytes) {
  void *start = bytes ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                      : nullptr;
  if (start == MAP_FAILED)
    return fail(cudaErrorMemoryAllocation);
  std::lock_guard<std::mutex> held(state().lock);
  state().allocations[start] = bytes;
  return give(made, start);
}

cudaError_t cudaFree(void *start) {
  std::lock_guard<std::mutex> held(state().lock);
  auto found = state().allocations.find(start);
  if (found == state().allocations.end())
    return start ? fail(cudaErrorInvalidValue) : cudaSuccess;
  munmap(start, found->second);
  state().allocations.erase(found);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void **made, size_t bytes) { return cudaMalloc(made, bytes); }
cudaError_t cudaMallocManaged(void **made, size_t bytes, unsigned) { return cudaMalloc(made, bytes); }
cudaError_t cudaMallocAsync(void **made, size_t bytes, cudaStream_t) { return cudaMalloc(made, bytes); }
cudaError_t cudaHostAlloc(void **made, size_t bytes, unsigned) { return cudaMalloc(made, bytes); }
cudaError_t cudaMallocPitch(void **made, size_t *pitch, size_t width, size_t height) {
  *pitch = (width + 511) / 512 * 512;
  return cudaMalloc(made, *pitch * height);
}
cudaError_t cudaFreeHost(void *start) { return cudaFree(start); }
cudaError_t cudaFreeAsync(void *start, cudaStream_t) { return cudaFree(start); }
cudaError_t cudaHostGetDevicePointer(void **found, void *host, unsigned) { return give(found, host); }
cudaError_t cudaGetSymbolAddress(void **found, const void *symbol) { return give(found, symbol); }

cudaError_t cudaMemset(void *to, int byte, size_t bytes) {
  memset(to, byte, bytes);
  return cudaSuccess;
}
cudaError_t cudaMemsetAsync(void *to, int byte, size_t bytes, cudaStream_t) { return cudaMemset(to, byte, bytes); }
cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind) {
  if (bytes > 0 && (!to || !from))
    return fail(cudaErrorInvalidValue);
  memmove(to, from, bytes);
  return cudaSuccess;
}
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpy(to, from, bytes, kind);
}
cudaError_t cudaMemcpy2D(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height,
                         cudaMemcpyKind) {
  for (size_t row = 0; row < height; row++)
    memmove((char *)to + row * to_pitch, (const char *)from + row * from_pitch, width);
  return cudaSuccess;
}
cudaError_t cudaMemcpyToSymbol(const void *symbol, const void *from, size_t bytes, size_t offset, cudaMemcpyKind kind) {
  return cudaMemcpy((char *)symbol + offset, from, bytes, kind);
}
cudaError_t cudaMemcpyFromSymbol(void *to, const void *symbol, size_t bytes, size_t offset, cudaMemcpyKind kind) {
  return cudaMemcpy(to, (const char *)symbol + offset, bytes, kind);
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) { return give(stream, &state()); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) { return cudaStreamCreate(stream); }
cudaError_t cudaEventCreate(cudaEvent_t *event) { return give(event, &state()); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) { return cudaEventCreate(event); }
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t, cudaEvent_t) { return give(milliseconds, 0); }

// With no GPU there is nothing to set up or to wait for.
#define SUCCEEDS(name, ...) cudaError_t name(__VA_ARGS__) { return cudaSuccess; }
SUCCEEDS(cudaSetDeviceFlags, unsigned)
SUCCEEDS(cudaDeviceSynchronize)
SUCCEEDS(cudaDeviceReset)
SUCCEEDS(cudaDeviceSetCacheConfig, cudaFuncCache)
SUCCEEDS(cudaThreadSynchronize)
SUCCEEDS(cudaThreadExit)
SUCCEEDS(cudaProfilerStart)
SUCCEEDS(cudaProfilerStop)
SUCCEEDS(cudaHostRegister, void *, size_t, unsigned)
SUCCEEDS(cudaHostUnregister, void *)
SUCCEEDS(cudaStreamDestroy, cudaStream_t)
SUCCEEDS(cudaStreamQuery, cudaStream_t)
SUCCEEDS(cudaStreamSynchronize, cudaStream_t)
SUCCEEDS(cudaStreamWaitEvent, cudaStream_t, cudaEvent_t, unsigned)
SUCCEEDS(cudaEventDestroy, cudaEvent_t)
SUCCEEDS(cudaEventQuery, cudaEvent_t)
SUCCEEDS(cudaEventRecord, cudaEvent_t, cudaStream_t)
SUCCEEDS(cudaEventSynchronize, cudaEvent_t)
SUCCEEDS(cudaFuncSetCacheConfig, const void *, cudaFuncCache)
SUCCEEDS(cudaFuncSetAttribute, const void *, cudaFuncAttribute, int)
#if CUDART_VERSION < 13000
SUCCEEDS(cudaMemPrefetchAsync, const void *, size_t, int, cudaStream_t)
#endif
}
